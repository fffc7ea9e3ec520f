"""Reading the .pt2 files of `torch.export.save`.

`torch.export.load` unpickles parts of a file, loads the libraries that AOTInductor put there, and needs the classes of
the program's arguments and result. So it is given a copy that has only the program and its plain tensors. Making the
copy also verifies the archive's checksums.
"""

from __future__ import annotations

import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2

from .._errors import Error, NotSupportedError, ValidationError, looks_like
from .failures import summary

_PROGRAM, _EXAMPLES = "models/model.json", "data/sample_inputs/model.pt"
_TABLES = "data/weights/model_weights_config.json", "data/constants/model_constants_config.json"
_OTHERS = re.compile(r"archive_format|archive_version|byteorder|\.data/version|data/\w+/(weight|tensor)_\d+")


def read_program(path: Path) -> ExportedProgram:
    try:
        with path.open("rb") as stream:
            if (start := stream.read(64))[:2] != b"PK":
                raise ValidationError(f"{path} is not a file of torch.export.save{looks_like(start)}")
            with zipfile.ZipFile(stream) as source, tempfile.TemporaryFile() as copy:
                with zipfile.ZipFile(copy, "w") as target:
                    _copy_program(str(path), source, target)
                copy.seek(0)
                return load_pt2(copy).exported_programs["model"]
    except (Error, MemoryError):
        raise
    except OSError as error:
        raise ValidationError(f"{path} cannot be read: {error.strerror or error}") from None
    except zipfile.BadZipFile as error:
        raise ValidationError(f"{path} is truncated or damaged: {error}") from None
    except Exception as error:
        raise ValidationError(f"{path} is damaged, or needs another version of PyTorch: {summary(error)}") from error


def _copy_program(name: str, source: zipfile.ZipFile, target: zipfile.ZipFile) -> None:
    members = {info.filename.partition("/")[2]: info for info in source.infolist()}  # All are in one folder.
    if not {_PROGRAM, *_TABLES} <= members.keys():
        raise ValidationError(
            f"{name} holds no exported program that can be read; write one with torch.export.save. A checkpoint, "
            "TorchScript, a package of AOTInductor or a file from before PyTorch 2.9 will not do"
        )
    for table in _TABLES:
        entries = json.loads(source.read(members[table]))
        for key, entry in entries["config"].items():
            if entry["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\d+", entry["path_name"]):
                raise NotSupportedError(f"{name} holds {key!r} as a pickle, which could run code, so it is not read")
        target.writestr(f"model/{table}", json.dumps(entries))
    program = json.loads(source.read(members[_PROGRAM]))
    module = program["graph_module"]
    for signature in filter(None, (call["signature"] for call in module["module_call_graph"])):
        for side in ("in_spec", "out_spec"):
            version, nest = json.loads(signature[side])
            signature[side] = json.dumps([version, _plain(nest, module.get("treespec_namedtuple_fields", {}))])
    target.writestr(f"model/{_PROGRAM}", json.dumps(program))
    target.writestr(f"model/{_EXAMPLES}", b"")
    for key in filter(_OTHERS.fullmatch, members):
        with source.open(members[key]) as old, target.open(f"model/{key}", "w", force_zip64=True) as new:
            shutil.copyfileobj(old, new)


def _plain(nest: dict[str, Any], named_tuples: dict[str, Any]) -> dict[str, Any]:
    """A serialized pytree with each container as a dict, if its items have names, or else as a tuple."""
    if not (children := [_plain(child, named_tuples) for child in nest["children_spec"]]) and nest["type"] is None:
        return nest
    if nest["type"] == "collections.namedtuple":
        keys = named_tuples.get(nest["context"], {}).get("field_names")
    else:
        keys = json.loads(nest["context"]) if str(nest["context"]).startswith("[") else None
        if keys and isinstance(keys[0], list):  # A dataclass lists its fields, and then those that are None.
            keys = keys[0]
    if keys is not None and len(keys) == len(children):
        return {"type": "builtins.dict", "context": json.dumps(keys), "children_spec": children}
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}
