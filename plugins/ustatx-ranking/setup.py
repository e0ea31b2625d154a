from Cython.Build import cythonize
from setuptools import Extension, setup

# An isolated build cannot import ustatx, so vendor/ustatx holds copies of its ustatx.h and capi.pxd.
extension = Extension(
    "ustatx_ranking._scores", ["src/ustatx_ranking/_scores.pyx"], include_dirs=["vendor/ustatx"]
)
setup(ext_modules=cythonize([extension], build_dir="build", include_path=["vendor"]))
