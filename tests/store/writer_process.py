"""A process that changes a saved base and prints each acknowledged id. The tests kill it or limit its file size."""

import itertools
import os
import resource
import sys
import warnings
from importlib import import_module

import emocell as ec


def make_rated_product(case_id):
    return {"id": case_id, "shade": f"shade {len(case_id)}", "height": len(case_id)}, {"id": case_id, "cosy": 3}


def retain_products(path, name, count):
    base = ec.CaseBase.open(path, write=True)
    print("ready", flush=True)
    sys.stdin.readline()
    for index in range(int(count)):
        base.retain(*make_rated_product(f"{name} {index}"))
        print(f"{name} {index}", flush=True)


def write_until_killed(path, name):
    """Repeat every kind of write: retain, forget, save to a new file and save over an existing one."""
    base = ec.CaseBase.open(path, write=True)
    for index in itertools.count():
        base.retain(*make_rated_product(f"{name} {index}"))
        print(f"{name} {index}", flush=True)
        base.retain({"id": f"temporary {name}", "height": 1})
        base.forget(f"temporary {name}")
        base.save(f"{path} {name} {index // 2}.copy")


def fork_writers(path):
    """Fork one writer for each name on standard input. The children share this process's imports."""
    import_module("emocell.casebase")
    import_module("emocell.kriging.exact")
    for name in sys.stdin:
        if not os.fork():
            print(os.getpid(), flush=True)
            write_until_killed(path, name.strip())
        print(f"\nexited {os.waitstatus_to_exitcode(os.wait()[1])}", flush=True)


def exhaust_disk(path, max_file_bytes):
    """Simulate a full disk with a file size limit, at which a write fails part way."""
    base = ec.CaseBase.open(path, write=True)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(max_file_bytes), original_limits[1]))
    heights = [row**0.5 for row in range(1000)]
    try:
        for batch_index in itertools.count():
            case_count = len(base)
            base.retain({"id": [f"{batch_index} {row}" for row in range(1000)], "height": heights})
    except OSError as error:
        print(case_count, len(base), len(ec.CaseBase.open(path)), error, sep="\n")
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, original_limits[1]))
    for output_path in (f"{path}.new", f"{path}.old"):
        try:
            base.save(output_path)
        except OSError as error:
            print(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    base.retain(*make_rated_product("after"))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ec.InputWarning)
    globals()[sys.argv[1]](*sys.argv[2:])
