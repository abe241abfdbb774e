"""Runs rdma-core's own test suite, and prints one line for each test: its result, name and reason.

Usage: run_pyverbs.py PATTERN...   where each pattern selects modules, such as `test_[a-m]*`.
"""

import fnmatch
import gzip
import importlib
import pathlib
import random
import sys
import tempfile
import unittest

INSTALLED = pathlib.Path("/usr/share/doc/rdma-core/tests")
OTHER_HARDWARE = ("test_mlx5_*", "test_efa*", "test_cuda_*")


def unpack(directory: pathlib.Path) -> list[str]:
    """Copies the suite, of which Debian has compressed some files, and lists its modules."""
    package = directory / "tests"
    package.mkdir()
    for file in INSTALLED.glob("*.py*"):
        text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (package / file.name.removesuffix(".gz")).write_bytes(text)
    # The original imports every module, whatever hardware it is for.
    (package / "__init__.py").write_text("")
    sys.path[:0] = [str(directory), str(package)]
    return sorted(file.stem for file in package.glob("test_*.py"))


def matches(name: str, patterns: list[str] | tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def run(test: unittest.TestCase) -> None:
    # The tests draw sizes and flags at random.
    random.seed(test.id())
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    name = test.id().removeprefix("tests.")
    if not result.wasSuccessful():
        print(f"fail\t{name}", flush=True)
        for _, trace in result.errors + result.failures:
            print(name, trace, file=sys.stderr)
    elif result.skipped:
        print(f"skip\t{name}\t{result.skipped[0][1]}", flush=True)
    else:
        print(f"pass\t{name}", flush=True)


def main() -> None:
    patterns = sys.argv[1:]
    del sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory:
        modules = unpack(pathlib.Path(directory))
        importlib.import_module("args_parser").parser.parse_args()
        for module in modules:
            if matches(module, patterns) and not matches(module, OTHER_HARDWARE):
                classes = unittest.defaultTestLoader.loadTestsFromName(f"tests.{module}")
                for tests in classes:
                    for test in tests:
                        run(test)


if __name__ == "__main__":
    main()
