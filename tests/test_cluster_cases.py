"""The case suite again, on two worker processes, with parts so small that every split is taken."""

import pytest
import test_cases


@pytest.mark.parametrize("case", list(test_cases.all_cases()))
def test_case_on_two_workers(case, cli, folder, two_workers, tiny_parts):
    def on_the_cluster(*argv):
        runs = {"run", "batch"} & set(argv[:2]) or (argv[0] == "pipeline" and argv[1].startswith("eval"))
        return cli(*argv, *(["--cluster", two_workers.scheduler.address] if runs else []))

    test_cases.test_case(case, on_the_cluster, folder)
