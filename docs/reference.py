"""Build the API reference from the docstrings: python docs/reference.py FOLDER"""

import pathlib
import sys

import pdoc

import jaxprob as jp

# Public names load on first use, and pdoc reads only what is loaded.
for name in jp.__all__:
    getattr(jp, name)
pdoc.render.configure(docformat="google", show_source=False)
pdoc.pdoc("jaxprob", output_directory=pathlib.Path(sys.argv[1]))
