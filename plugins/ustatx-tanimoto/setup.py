from Cython.Build import cythonize
from setuptools import Extension, setup

extension = Extension("ustatx_tanimoto._tile", ["src/ustatx_tanimoto/_tile.pyx"])
setup(ext_modules=cythonize([extension], build_dir="build"))
