"""Reading a model's folder into a Survey. No weights are loaded."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from edgebuild.findings import Finding, error, warning
from edgebuild.model import repairs, settings, wiring
from edgebuild.model.config import (
    CONFIG_LIMIT,
    CONFIG_NAME,
    CORRECT,
    TOKENIZER_LIMIT,
    Config,
    Decoder,
    Document,
    parse_config,
    parse_document,
)
from edgebuild.model.demands import demands_of, ort_needs
from edgebuild.model.exports import export_need
from edgebuild.model.graph import Graph, Port, read_graph
from edgebuild.model.kernels import kernel_use
from edgebuild.model.needs import Need
from edgebuild.model.repairs import Repair
from edgebuild.model.survey import Caution, Survey
from edgebuild.system.files import read_limited
from edgebuild_runtime.memory import Footprint

_LFS_POINTER = b"version https://git-lfs"
_AGAIN = "Download the model again; `edgebuild pull` verifies each file."


def inspect_folder(folder: Path, *, unread: Collection[str] = ()) -> Survey:
    """`unread` names files of which only the size is right, as in the outline of a model that is still on the Hub."""
    return _Inspection(folder, unread).run()


class _Inspection:
    def __init__(self, folder: Path, unread: Collection[str]) -> None:
        self.folder, self.unread, self.survey = folder, unread, Survey()
        self.weight_files: set[Path] = set()

    def run(self) -> Survey:
        survey, document = self.survey, self._document(CONFIG_NAME)
        if document is None:
            return survey
        config = parse_config(document, self.folder / CONFIG_NAME)
        survey.config = document
        survey.faults += _config_faults(config, document)
        self._settings(config)
        self._tokenizer()
        if config.model.vision:
            self._processor(config.model.vision.config_filename)
        graphs = {}
        for name, stage in config.stages.items():
            if graph := self._graph(stage.filename):
                graphs[name] = graph
        survey.needs += ort_needs(survey.demands)
        if not any(fault.code == "model-type" for fault in survey.faults):
            self._wiring(config, graphs)
        if "decoder" in graphs:
            self._shared_buffer(config, graphs["decoder"])
        survey.footprint = _footprint(config, graphs.get("decoder"), self.weight_files)
        survey.kernels = kernel_use(config, graphs.values())
        return survey

    def _settings(self, config: Config) -> None:
        if config.export:
            self.survey.needs.append(export_need(config.export))
        for setting in settings.settings_of(self.survey.config):
            versions = settings.genai_versions(setting)
            is_the_export = config.export is not None and f".{config.export}:" in setting
            if versions is None:
                self.survey.unknown_settings.append(setting)
            elif versions and not is_the_export:
                reason = f"{CONFIG_NAME} has {setting.partition(':')[0]}, which genai {versions} takes."
                self.survey.needs.append(Need("genai", versions, "model-config-key", reason))

    def _tokenizer(self) -> None:
        if "tokenizer_dir" in self.survey.config["model"]:
            return
        tokenizer_config = self._document("tokenizer_config.json") or {}
        if tokenizer_config.get("tokenizer_class") == "TokenizersBackend":
            reason = "tokenizer_config.json names the class TokenizersBackend, which genai knows from 0.14."
            self.survey.needs.append(Need("genai", ">=0.14", "model-tokenizer-class", reason))
        if not (self.folder / "tokenizer.json").exists() and any(self.folder.glob("*.tiktoken")):
            return
        tokenizer = self._document("tokenizer.json", TOKENIZER_LIMIT) or {}
        if pairs := repairs.merge_pairs(tokenizer):
            reason = "tokenizer.json has its merges as pairs, which genai reads from 0.5."
            if joined := repairs.joined_merges(pairs):
                tokenizer["model"]["merges"] = joined
                self.survey.repairs.append(Repair("tokenizer.json", tokenizer, "its merges are now strings"))
                reason += " `edgebuild check --fix` rewrites them for every release."
            self.survey.needs.append(Need("genai", ">=0.5", "model-tokenizer-merges", reason))

    def _processor(self, name: str) -> None:
        if "'ConvertRGB'" in repr(self._document(name)):
            message = f"genai 0.5 swaps red and blue with this model.\n{name} has a ConvertRGB step."
            fix = "`edgebuild run` leaves that step out. For your own programs, remove it or use genai 0.6 or newer."
            self.survey.cautions.append(Caution("==0.5.*", warning("model-colours", message, fix)))

    def _wiring(self, config: Config, graphs: dict[str, Graph]) -> None:
        for mismatch in wiring.mismatches(config, graphs):
            if isinstance(mismatch, Need):
                message = f"Older releases of genai fail on this config.\n{mismatch.reason}"
                self.survey.needs.append(mismatch)
                self.survey.cautions.append(Caution(mismatch.versions, warning("model-shapes", message, CORRECT)))
            else:
                self.survey.faults.append(mismatch)

    def _shared_buffer(self, config: Config, decoder: Graph) -> None:
        if fault := repairs.shared_buffer_fault(config, decoder):
            self.survey.faults.append(fault)
            if fault.severity == "error":
                document = self.survey.config
                repaired = {**document, "search": {**document["search"], "past_present_share_buffer": False}}
                self.survey.repairs.append(Repair(CONFIG_NAME, repaired, "past_present_share_buffer is now off"))

    def _document(self, name: str, limit: int = CONFIG_LIMIT) -> Document | None:
        path = self._file(name, wanted_by="genai")
        if not path or name in self.unread:
            return None
        content = read_limited(path, limit, "model file")
        document = parse_document(content, path)
        if fault := repairs.encoding_fault(name, content):
            self.survey.faults.append(fault)
            self.survey.repairs.append(Repair(name, document, "it is now plain UTF-8"))
        return document

    def _graph(self, name: str) -> Graph | None:
        path = self._file(name, wanted_by=CONFIG_NAME) if name else None
        if not path:
            return None
        self.weight_files.add(path)
        if name in self.unread:
            return None
        graph = read_graph(path)
        self.survey.demands += demands_of(name, graph)
        for location, needed in graph.data_files.items():
            data = self._file(str(Path(name).parent / location), wanted_by=name)
            if not data:
                continue
            self.weight_files.add(data)
            size = data.stat().st_size
            if size < needed:
                message = f"{location} is cut short.\nIt has {size:,} bytes, and {name} reads up to {needed:,}."
                self.survey.faults.append(error("model-data-cut", message, _AGAIN))
        return graph

    def _file(self, name: str, wanted_by: str) -> Path | None:
        """The file, if it is really there. Links may lead anywhere, as those of the Hugging Face cache do."""
        path = self.folder / name
        if "\0" in name or Path(name).is_absolute() or Path(os.path.normpath(name)).parts[:1] == ("..",):
            message = f"{wanted_by} names {name}, which is outside the model's folder."
            fault = error("model-path-escapes", message, "Do not run this model; get it from a source that you trust.")
        elif not os.path.isfile(path):  # noqa: PTH113 - Path's raises on a name that is too long
            fault = error("model-file-missing", f"{path} is missing, and {wanted_by} needs it.", _AGAIN)
        elif _is_lfs_pointer(path):
            message = f"{name} is a Git LFS pointer, not the file itself."
            fault = error("model-lfs-pointer", message, "Run `git lfs pull` in the clone, or use `edgebuild pull`.")
        else:
            return path
        self.survey.faults.append(fault)
        return None


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def _config_faults(config: Config, document: Document) -> Iterator[Finding]:
    model = config.model
    required = {
        "model.type": model.type,
        "model.vocab_size": model.vocab_size,
        "model.context_length": model.context_length,
        "model.decoder.filename": model.decoder.filename or "pipeline" in document["model"]["decoder"],
    }
    missing = [key for key, value in required.items() if not value]
    if missing:
        yield error("model-config-value", f"{CONFIG_NAME} lacks {', '.join(missing)}.", CORRECT)
        return
    if config.search.max_length > model.context_length:
        message = f"search.max_length, {config.search.max_length}, is above context_length, {model.context_length}."
        yield error("model-config-value", message, CORRECT)
    outside = [token for token in config.end_tokens if not 0 <= token < model.vocab_size]
    if outside:
        message = f"The end token {outside[0]} is outside the vocabulary of {model.vocab_size} tokens."
        yield error("model-config-value", message, CORRECT)
    graphs = [name for name, stage in config.stages.items() if stage.filename]
    if model.type == "phi3v" and len(graphs) < 3:
        message = (
            f"model.type is phi3v, which needs vision, embedding and decoder graphs.\nIt has: {', '.join(graphs)}."
        )
        yield error("model-type", message, f'For a text model, set the type to its own, such as "phi3". {CORRECT}')
    elif model.type in ("phi", "phi3", "llama", "mistral", "gemma", "gemma2", "qwen2") and "vision" in graphs:
        message = f"model.type is {model.type}, a text model, but the config has a vision graph."
        yield error("model-type", message, 'For Phi-3-vision, set the type to "phi3v".')


def _footprint(config: Config, graph: Graph | None, weight_files: set[Path]) -> Footprint:
    decoder = config.model.decoder
    caches = list(wiring.kv_caches(decoder, graph).values()) if graph else []
    element_bytes = max((port.element_bytes or 0 for port in caches), default=0) or 2
    values = sum(_values_per_token(port, decoder) for port in caches)
    if not values:
        values = 2 * decoder.num_hidden_layers * decoder.num_key_value_heads * decoder.head_size
    default_length = config.search.max_length or config.model.context_length
    return Footprint(
        weight_bytes=sum(path.stat().st_size for path in weight_files),
        kv_bytes_per_token=values * element_bytes,
        kv_tensors=len(caches) or 2 * decoder.num_hidden_layers,
        vocab_size=config.model.vocab_size,
        context_length=config.model.context_length,
        preallocated_length=default_length if config.search.past_present_share_buffer else 0,
        vision=config.model.vision is not None,
    )


def _values_per_token(cache: Port, decoder: Decoder) -> int:
    """Newer releases go by the graph where the config differs."""
    if len(cache.shape) != 4:
        return decoder.num_key_value_heads * decoder.head_size
    _, heads, _, head_size = cache.shape
    return (heads or decoder.num_key_value_heads) * (head_size or decoder.head_size)
