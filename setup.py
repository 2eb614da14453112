# setuptools comes without type hints.
# mypy: allow-subclassing-any, disable-error-code="import"
"""Has CMake build the Python package's extension, with the library inside it."""
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class BuildWithCMake(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        """Python 3.15 would add the platform to the suffix, which older ones do not look for."""
        return os.path.join(*fullname.split(".")) + ".abi3.so"

    def build_extension(self, extension: Extension) -> None:
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["cmake", "-S", str(ROOT), "-B", folder, "-DSEEN_PROGRAMS=OFF",
                            "-DSEEN_PYTHON=ON", f"-DPython3_EXECUTABLE={sys.executable}"],
                           check=True)
            subprocess.run(["cmake", "--build", folder, "--target", "seen_python", "--parallel",
                            str(os.cpu_count() or 1)], check=True)
            self.copy_file(f"{folder}/python/seen/_native.abi3.so", str(target))


setup(version=re.findall(r"project\(seen VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0],
      ext_modules=[Extension("seen._native", [], py_limited_api=True)],
      cmdclass={"build_ext": BuildWithCMake},
      options={"build": {"build_base": "build-wheel"}, "bdist_wheel": {"py_limited_api": "cp310"}})
