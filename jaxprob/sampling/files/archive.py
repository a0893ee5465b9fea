"""The file that holds a run: a zip archive of `manifest.json` and one `.npy` file for each array.

docs/saved-runs.md describes the format. It holds no code, and reading it never unpickles.
"""

import json
import os
import pathlib
import secrets
import shutil
import zipfile
import zlib
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from jaxprob.core.arrays import AnyArray

Json: TypeAlias = Any
Arrays = dict[str, AnyArray]

FORMAT, VERSION = "jaxprob run", 3
_MANIFEST = "manifest.json"

# What reading an archive, or taking it apart, raises if it is not as it was written.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
    OSError,
)


def as_path(path: Any, name: str) -> pathlib.Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a file, but is {path!r:.80}.")
    return pathlib.Path(path).expanduser()


def require_writable(path: pathlib.Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{str(path)!r} is a folder, but must be the path of a file.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder of {str(path)!r} does not exist.")


def write(path: pathlib.Path, manifest: dict[str, Json], arrays: Arrays) -> None:
    """Whenever the process dies, `path` holds either its old contents or all of the new."""
    require_writable(path)
    path = path.resolve()  # so a link keeps pointing at the file
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    dtypes = {name: x.dtype.name for name, x in arrays.items()}
    try:
        with open(draft, "xb") as file:
            if path.exists():  # before any contents, so that a private file stays private
                shutil.copymode(path, draft)
            with zipfile.ZipFile(file, "w") as archive:
                header = {"format": FORMAT, "version": VERSION, **manifest, "arrays": dtypes}
                archive.writestr(_MANIFEST, json.dumps(header, indent=1))
                for name, x in arrays.items():
                    x = np.asarray(x)
                    is_native = issubclass(x.dtype.type, np.number | np.bool_)  # as bfloat16 is not
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, x if is_native else x.astype(np.float32))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: pathlib.Path) -> tuple[dict[str, Json], Arrays]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] != FORMAT:
                    raise ValueError(f"its format is {manifest['format']!r}")
                if manifest["version"] <= VERSION:
                    return manifest, {
                        name: _read_array(archive, name).astype(jnp.dtype(dtype), copy=False)
                        for name, dtype in manifest["arrays"].items()
                    }
        except DAMAGE as error:
            raise damaged(path, error) from error
    raise ValueError(
        f"{str(path)!r} has format version {manifest['version']}, but this jaxprob reads up to"
        f" {VERSION}. Upgrade jaxprob."
    )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        while member.read(2**24):  # the checksum is tested at the end, before a shape is trusted
            pass
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def damaged(path: pathlib.Path, cause: Exception) -> ValueError:
    return ValueError(
        f"{str(path)!r} is damaged, or is not a run that jaxprob saved: {cause!r:.120}. The file"
        " has been left as it was."
    )
