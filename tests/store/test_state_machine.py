"""A model-based test of retain, forget, refit, save and open, with two writers and a private copy."""

import copy
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import emocell as ec
from tests.fixtures import assert_bases_equal, decode_cases, decode_ratings

pytestmark = pytest.mark.filterwarnings("ignore::emocell.InputWarning")

IDS = st.sampled_from([*range(12), "x", "y"]).map(str)
PRODUCTS = st.fixed_dictionaries(
    {
        "maker": st.sampled_from(["Aurel", "Borg", "Cato", None]),
        "shade": st.sampled_from(["cone", "drum", "globe", "bell"]),
        "height": st.sampled_from([1, 2, -3, 700, 2.5]),
    }
)
INITIAL_PRODUCTS = {
    str(index): {"maker": "Aurel", "shade": ["cone", "drum"][index % 2], "height": index} for index in range(3)
}
HANDLES = st.sampled_from(["writer", "other writer", "copy"])


@dataclass
class Model:
    products: dict = field(default_factory=INITIAL_PRODUCTS.copy)
    answers: list = field(default_factory=list)


def to_records(products):
    return [{"id": case_id, **values} for case_id, values in products.items()]


class CaseBaseMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.path = Path(self.directory.name, "lamps.emocell")
        self.bases = {"copy": ec.CaseBase(to_records(INITIAL_PRODUCTS), labels="maker")}
        self.bases["copy"].save(self.path)
        self.bases |= {handle: ec.CaseBase.open(self.path, write=True) for handle in ("writer", "other writer")}
        self.file_model = Model()
        self.models = {handle: Model() for handle in self.bases}

    def teardown(self):
        self.directory.cleanup()

    def get_target_model(self, handle):
        """Return the model that a change through `handle` applies to."""
        return self.models[handle] if handle == "copy" else self.file_model

    @rule(
        handle=HANDLES,
        products=st.dictionaries(IDS, PRODUCTS, max_size=3),
        answers=st.lists(st.tuples(IDS, st.integers(2, 6)), max_size=2),
    )
    def retain(self, handle, products, answers):
        model = self.get_target_model(handle)
        survey = [{"id": case_id, "cosy": rating} for case_id, rating in answers]
        arguments = to_records(products) or None, survey or None
        are_ids_new = not products.keys() & model.products
        are_answers_valid = all(case_id in products | model.products for case_id, _ in answers)
        if (products or answers) and are_ids_new and are_answers_valid:
            self.bases[handle].retain(*arguments)
            model.products.update(products)
            model.answers.extend(answers)
        else:
            with pytest.raises(ec.InputError):
                self.bases[handle].retain(*arguments)
        self.models[handle] = copy.deepcopy(model)

    @rule(handle=HANDLES, case_id=IDS, product=PRODUCTS, rating=st.integers(2, 6))
    def retain_valid_batch(self, handle, case_id, product, rating):
        is_stored = case_id in self.get_target_model(handle).products
        self.retain(handle, {} if is_stored else {case_id: product}, [(case_id, rating)])

    @rule(handle=HANDLES, ids=st.sets(IDS, min_size=1, max_size=2))
    def forget(self, handle, ids):
        model = self.get_target_model(handle)
        if ids < model.products.keys():
            self.bases[handle].forget(ids)
            model.products = {case_id: values for case_id, values in model.products.items() if case_id not in ids}
            model.answers = [(case_id, rating) for case_id, rating in model.answers if case_id not in ids]
        else:
            with pytest.raises(ec.InputError):
                self.bases[handle].forget(ids)
        self.models[handle] = copy.deepcopy(model)

    @rule(handle=HANDLES)
    def refit(self, handle):
        self.bases[handle].refit()
        self.models[handle] = copy.deepcopy(self.get_target_model(handle))

    @rule(handle=HANDLES)
    def reopen(self, handle):
        self.bases[handle] = ec.CaseBase.open(self.path, write=handle != "copy")
        self.models[handle] = copy.deepcopy(self.file_model)

    @rule(handle=HANDLES)
    def save_to_backup(self, handle):
        backup_path = self.path.with_name(handle)
        self.bases[handle].save(backup_path, replace=True)
        assert_bases_equal(ec.CaseBase.open(backup_path), self.bases[handle], {"shade": "cone", "height": 2})

    @rule(handle=HANDLES, replace=st.booleans())
    def save_to_shared_file(self, handle, replace):
        base = self.bases[handle]
        try:
            base.save(self.path, replace=replace)
        except ec.InputError:
            assert not replace
            return
        if handle == "copy" or replace:
            self.file_model = copy.deepcopy(self.models[handle])
        else:
            self.models[handle] = copy.deepcopy(self.file_model)

    @invariant()
    def bases_match_their_models(self):
        pairs = [(ec.CaseBase.open(self.path), self.file_model)]
        pairs += [(base, self.models[handle]) for handle, base in self.bases.items()]
        for base, model in pairs:
            assert [(str(row.pop("id")), row) for row in decode_cases(base).to_dicts()] == list(model.products.items())
            ratings = decode_ratings(base)
            answers = [] if ratings is None else ratings.select("id", "cosy").rows()
            assert [(str(case_id), rating) for case_id, rating in answers] == model.answers
            last_id, last_product = list(model.products.items())[-1]
            matches = base.retrieve(last_product, len(base))
            assert last_id in map(str, matches.ids[matches.similarity == 1])


TestCaseBaseMachine = CaseBaseMachine.TestCase
TestCaseBaseMachine.settings = settings(max_examples=settings().max_examples // 3, stateful_step_count=20)
