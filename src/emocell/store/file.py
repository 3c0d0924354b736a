"""Loading, saving, and committing one change to a case base's file."""

import os
from collections.abc import Callable
from pathlib import Path

from emocell.cycle.state import Change, State
from emocell.errors import Argument, InputError, format_count
from emocell.store.database import BlobStore, open_for_saving, open_transaction
from emocell.store.overwrite import count_discarded
from emocell.store.snapshot import read_head, read_state, write_state

type Mutation = Callable[[State], tuple[State, Change]]


def resolve_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a string or a path object, not {type(path).__name__}.", parameter="path")
    return Path(path).expanduser().resolve()


def load_state(path: Path, n_jobs: int | None) -> State:
    with open_transaction(path, write=False) as store:
        return read_state(store, n_jobs)


def save_state(path: Path, state: State, *, last_version: int | None, is_writer: bool, replace: bool) -> State:
    """Write `state` to `path`, and return the state that was written.

    `last_version` is the file's version when this base last read or wrote it, if it has. A base that commits its
    changes to `path` (`is_writer`) first takes in the retains of other writers.
    """
    with open_for_saving(path) as store:
        if not replace and not store.is_empty():
            if is_writer and (stored_state := read_state(store, state.n_jobs, state)).extends(state):
                state = stored_state
            else:
                _check_overwrite(store, path, state, last_version)
        write_state(store, state)
    return state


def _check_overwrite(store: BlobStore, path: Path, state: State, last_version: int | None) -> None:
    """Raise `InputError` if writing `state` would undo a change that it does not include."""
    head = read_head(store)
    if head.version in (last_version, state.version):
        return
    advice = t"Open the file again to continue from it, save to another path, or pass {Argument('replace', True)}."
    if last_version is not None:
        raise InputError(
            t"{path} has changed since this base opened or saved it, and saving would undo those changes. {advice}"
        )
    if head.step_count == 1:
        return
    counts = count_discarded(read_state(store, state.n_jobs), state)
    nouns = ("retained product", "retained answer")
    discarded = " and ".join(format_count(count, noun) for count, noun in zip(counts, nouns, strict=True) if count)
    if discarded:
        raise InputError(t"{path} has {discarded} that this base lacks, and saving would discard them. {advice}")


def commit_mutation(
    path: Path, cached_state: State, mutate: Mutation, on_read: Callable[[State], None]
) -> tuple[State, Change]:
    """Apply `mutate` to the file's latest state in one transaction. `on_read` first receives that state."""
    with open_transaction(path, write=True) as store:
        stored_state = read_state(store, cached_state.n_jobs, cached_state)
        on_read(stored_state)
        state, change = mutate(stored_state)
        if state is not stored_state:
            write_state(store, state, stored_state)
    return state, change
