"""Build the API reference from the docstrings: python docs/reference.py FOLDER"""

import pathlib
import sys
import types

import pdoc

import jaxprob as jp

# Public names load on first use, and pdoc reads only what is loaded.
members = [getattr(jp, name) for name in jp.__all__]
modules = [member.__name__ for member in members if isinstance(member, types.ModuleType)]
pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc("jaxprob", *modules, output_directory=pathlib.Path(sys.argv[1]))
