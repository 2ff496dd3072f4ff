"""Time Headrace beside its peers: `python -m bench [WORKLOAD]... [--size SIZE]...`."""

import argparse
import compileall
import importlib
import pkgutil
from pathlib import Path

import headrace
from bench import workloads
from bench.harness import measure


def main() -> None:
    modules = [importlib.import_module(f"bench.workloads.{m.name}") for m in pkgutil.iter_modules(workloads.__path__)]
    known = {workload.name: workload for module in modules for workload in module.WORKLOADS}
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of: {', '.join(known)} (default: all)")
    parser.add_argument("--size", action="append", help="small, usual or large (default: every size)")
    parser.add_argument("--variant", type=int, default=0, help="1 gives a second input, of another shape")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", action="append", metavar="CONTENDER", help="leave the other contenders out")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="where inputs are kept")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(headrace.__file__).parent, quiet=1)
    for name in arguments.names or known:
        for size in arguments.size or known[name].sizes:
            if size in known[name].sizes:
                repeats = 0 if arguments.prepare else arguments.repeats
                measure(known[name], size, arguments.variant, repeats, arguments.only, arguments.data.absolute())


if __name__ == "__main__":
    main()
