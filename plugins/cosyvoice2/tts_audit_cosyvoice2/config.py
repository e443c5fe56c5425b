"""Builds objects from cosyvoice2.yaml. Upstream's loader would call any function named in it."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from tts_audit import InputError, read_text

ALLOWED_TAGS = frozenset(
    {
        "!new:cosyvoice.llm.llm.Qwen2LM",
        "!name:cosyvoice.utils.common.ras_sampling",
        "!new:cosyvoice.flow.flow.CausalMaskedDiffWithXvec",
        "!new:cosyvoice.transformer.upsample_encoder.UpsampleConformerEncoder",
        "!new:cosyvoice.flow.flow_matching.CausalConditionalCFM",
        "!new:cosyvoice.flow.decoder.CausalConditionalDecoder",
        "!new:omegaconf.DictConfig",
        "!new:cosyvoice.hifigan.generator.HiFTGenerator",
        "!new:cosyvoice.hifigan.f0_predictor.ConvRNNF0Predictor",
        "!name:matcha.utils.audio.mel_spectrogram",
    }
)


def build_from_config(
    path: Path, key: str, extra_constructors: Mapping[str, Callable[[], Any]] | None = None
) -> Any:
    """Return the object under `key` in the YAML file `path`, constructing only what it refers to.

    Only `ALLOWED_TAGS` and the tags in `extra_constructors` are constructed.
    """
    text = read_text(path, most_bytes=2**20)

    class Loader(yaml.SafeLoader):
        pass

    def construct_entry(name: str) -> Any:
        if name not in nodes:
            raise ValueError(f"`{name}` is not defined")
        return loader.construct_object(nodes[name], deep=True)

    def construct_reference(_: Loader, node: Any) -> Any:
        factors = [construct_entry(name.strip(" <>")) for name in node.value.split("*")]
        return factors[0] if len(factors) == 1 else math.prod(factors)

    def construct_tagged(_: Loader, tag: str, node: Any) -> Any:
        if extra_constructors and tag in extra_constructors:
            return extra_constructors[tag]()
        if tag not in ALLOWED_TAGS:
            raise ValueError(f"{tag} is not an allowed CosyVoice2 tag, and is not run")
        tag_kind, _colon, target = tag.partition(":")
        module_name, _dot, name = target.rpartition(".")
        arguments: Any = loader.construct_mapping(node, deep=True) if node.value else {}
        factory = partial(getattr(import_module(module_name), name), **arguments)
        return factory() if tag_kind == "!new" else factory

    Loader.add_constructor("!ref", construct_reference)
    Loader.add_multi_constructor("", construct_tagged)
    # Upstream reads YAML 1.2, in which 1e-06 is a number.
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+[eE][-+]?\d+$"), None)
    try:
        loader = Loader(text)
        root: Any = loader.get_single_node()
        nodes = {name.value: node for name, node in root.value}
        return construct_entry(key)
    except (
        yaml.YAMLError,
        AssertionError,
        AttributeError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"Can't build `{key}` from {path}: {cause}. "
            "Use the released file, with a compatible `source`.",
            "invalid_model_config",
        ) from error
