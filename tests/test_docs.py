"""The manual's configs, commands, snippets and links work as printed."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

import tts_audit
from tts_audit.api.registry import get_registry
from tts_audit.audit import check
from tts_audit.config.loading import load_config

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]
PAGES += [ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
GUIDES = [
    DOCS / f"{name}.md"
    for name in ("researcher", "owner", "claimant", "gate", "config", "lora", "python")
]
EXAMPLES = sorted(ROOT.glob("examples/paper/*.yaml"))
QUICK_ATTACK = {"extractor": "mel", "scorer": "mean", "repeats": 1}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def iter_configs():
    for name, files in get_registry().merge_hook_results("register_templates").items():
        yield name, files if isinstance(files, str) else files["audit.yaml"]
    yield from ((path.name, path.read_text()) for path in EXAMPLES)
    for page in [*GUIDES, DOCS / "script.md"]:
        yield from (
            (page.name, text) for text in find_code_blocks(page, "yaml") if "\ndata:" in f"\n{text}"
        )


@pytest.mark.slow
def test_configs_pass_check_and_schema(write_clips, tmp_path, monkeypatch):
    """Each is validated whole. It is then planned on small corpora, without the split's sizes."""
    # The search for related clips is slow, and tested elsewhere.
    monkeypatch.setattr("tts_audit_corpora.checks.OverlapCheck.check_groups", lambda *_: None)
    validator = jsonschema.Draft202012Validator(
        json.loads((DOCS / "audit.schema.json").read_text())
    )
    sizes = {"corpus": (range(6), range(20)), "auxiliary": (range(10, 14), range(4))}
    sizes |= {
        key: (range(2), range(20 + 3 * n, 23 + 3 * n))
        for n, key in enumerate(["members", "nonmembers", "suspects"])
    }
    corpora = {key: write_clips(key, *size, seconds=1.5)[0] for key, size in sizes.items()}
    for name in ("model_last.pt", "model_2000.pt", "model_4000.pt", "wavlm_large_finetune.pth"):
        (tmp_path / name).touch()
    (tmp_path / "out/checkpoint-500").mkdir(parents=True)
    (tmp_path / "model.py").write_text(find_code_blocks(DOCS / "script.md", "py")[0])
    (tmp_path / "lora_model").mkdir()
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (tmp_path / "lora_model" / name).write_text("{}")
    for name, text in iter_configs():
        config = yaml.safe_load(text)
        validator.validate(config)
        config["data"] |= {key: path for key, path in corpora.items() if key in config["data"]}
        (tmp_path / "audit.yaml").write_text(yaml.safe_dump(config))
        load_config(tmp_path / "audit.yaml")
        config |= {"split": None, "pretrain": None}
        (tmp_path / "audit.yaml").write_text(yaml.safe_dump(config))
        assert check(tmp_path / "audit.yaml").trials, name
    assert not validator.is_valid({"data": {}, "attacks": [{"aligner": "dwt"}]})


@pytest.mark.slow
def test_guide_commands_and_snippets_run(run_command, experiment, write_clips, tmp_path):
    Path(write_clips("train", [0], [0])[0]).replace(tmp_path / "train.csv")
    write_clips("list", range(2), range(5))
    assert run_command("run", config=experiment | {"attacks": [QUICK_ATTACK]}).exit_code == 0
    for name in ("before", "after"):
        shutil.copytree("runs/audit", f"runs/{name}")
    for page in GUIDES:
        for snippet in find_code_blocks(page, "python"):
            exec(snippet, {})
    lines = {
        line
        for page in GUIDES
        for text in find_code_blocks(page, "sh")
        for line in text.splitlines()
    }
    calls = [
        shlex.split(line, comments=True)[1:]
        for line in sorted(lines, key=lambda line: ("export" not in line, line))  # Before `clean`.
        if line.startswith("tts-audit")
    ]
    assert len(calls) > 8
    for call in calls:
        if call[0] == "init":
            config = Path("audit.yaml").replace("kept.yaml")
        assert run_command(*call[: call.index(">") if ">" in call else None]).exit_code == 0, call
        if call[0] == "init":
            config.replace("audit.yaml")


@pytest.mark.slow
def test_tutorial_ends_with_passing_checkpoint(run_command, short_sentences, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/release", tmp_path, dirs_exist_ok=True)
    audits = []
    for line in "".join(find_code_blocks(DOCS / "tutorial.md", "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "python":
            monkeypatch.setattr("sys.argv", arguments)
            runpy.run_path(arguments[0])
            continue
        result = run_command(*arguments)
        assert result.exit_code == int(line.partition("exits with ")[2] or 0), result.output
        if arguments[0] == "run":
            audits.append(tts_audit.load("runs/audit"))
    sweep, final = audits
    assert sweep["summary"]["verdict"] == "leak"
    assert sweep["models"][-1]["gate"] == "fail"
    assert final["gate"]["status"] == "pass"
    assert "reused" in final["provenance"]["reuse"].lower()


def test_generated_pages_are_current():
    for name, text in runpy.run_path(DOCS / "generate.py")["build_pages"]().items():
        assert (DOCS / name).read_text() == text, "Run python docs/generate.py"


def test_paper_page_lists_every_example():
    assert [p.name for p in EXAMPLES if p.stem not in (DOCS / "paper.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
