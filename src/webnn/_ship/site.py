"""Writing a shipped folder: the export, `pipeline.mjs` with its declarations and libraries, and the page."""

from __future__ import annotations

from importlib import resources
from pathlib import Path

import xxhash

from .._export.compression import WeightsType
from .._export.folder import MARK, TOKENIZER
from .._export.javascript import Additions, write_export
from .._export.limits import required_target
from .._export.literals import Code, call, table
from .._export.module import file_table
from .._export.npm import Package, fetch
from .._export.scripts import joined, runtime_source
from .._export.sources import Source, prepare
from .._export.weights import in_shards
from .pages import page_files
from .task import Conversion, Task
from .tokenizer import JINJA, TOKENIZERS, tokenizer_file

SHARD_BYTES = 24 * 10**6  # Some static hosts take no file over 25 MB.


def write_site(
    task: Task, conversion: Conversion, directory: Path, weights: WeightsType | None, engine: Path
) -> tuple[list[Path], list[str]]:
    """Returns the files, and a line for each node that needs more than the spec requires of a browser."""
    additions = _additions(task, conversion)
    sources = [Source(name, {}, graph, name in conversion.exact_graphs) for name, graph in conversion.graphs.items()]
    parts = prepare(sources, conversion.dims, required_target(), weights)
    problems = list(dict.fromkeys(str(problem) for part in parts for problem in part.prepared.problems))
    return write_export(parts, directory, engine, SHARD_BYTES, additions), problems


def _additions(task: Task, conversion: Conversion) -> Additions:
    files: dict[str, list[bytes | memoryview]] = {}
    definition: dict[str, object] = {"url": Code("import.meta.url"), "name": task.repository.name}

    def library(name: str, package: Package) -> Code:
        module, licence = (fetch(package) / file for file in package.files)
        files[f"{TOKENIZER}/{name}.mjs"] = [module.read_bytes()]
        files[f"{TOKENIZER}/{name}.LICENSE"] = [licence.read_bytes()]
        return table({"import": Code(f"() => {call('import', f'./{TOKENIZER}/{name}.mjs')}")}, "  ")

    if conversion.tokenizer is not None:
        shards = in_shards(f"{TOKENIZER}/tokenizer.json", tokenizer_file(conversion.tokenizer), SHARD_BYTES)
        files.update({shard.name: shard.content() for shard in shards})
        definition |= {"tokenizers": library("tokenizers", TOKENIZERS), "files": file_table(shards, "  ")}
    if conversion.needs_jinja:
        definition["jinja"] = library("jinja", JINJA)
    definition |= {"loadOptions": conversion.load_options, "settings": table(conversion.settings, "  ")}
    # An HTTP cache could otherwise pair these settings with the model of another export.
    definition["stamp"] = stamp = xxhash.xxh3_64_hexdigest(table(definition).encode())
    source = (
        f"// {MARK}. `pipeline(options?)` resolves to a function for {task.name}; pipeline.d.mts describes it.\n"
        'import * as exported from "./model.mjs";\n\n'
        f"const definition = {table(definition)};\n\n"
        "export function pipeline(options) {\n  return openPipeline(definition, exported, createTask, options);\n}\n\n"
        + joined(_text(f"runtime/{name}.mjs") for name in (*task.modules, "pipeline", "arguments", "tokenizer"))
        + runtime_source("downloads")
    )
    declarations = f"// {MARK}.\n{_text('declarations/pipeline.d.mts')}\n{_text(f'declarations/{task.name}.d.mts')}"
    texts = {"pipeline.mjs": source, "pipeline.d.mts": declarations}
    return Additions(texts | page_files(task.name, task.repository.name, conversion.settings), files, stamp)


def _text(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
