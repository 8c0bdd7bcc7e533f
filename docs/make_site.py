"""MkDocs' hooks for the manual: the menu, the files of the site, the API reference and the gallery.

The site has the repository's layout, so a link that works in a clone works there too.
"""

import io
import json
import re
import textwrap
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from make_generated import escaped
from matplotlib import pyplot
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import wireloom as wl

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ["*.md", "docs/*.md", "docs/images/*", "diagrams/*.toml", "plugins/*/README.md"]
EXAMPLES = sorted((ROOT / "diagrams").glob("*.toml"))
FIRST_IN_API = ["Diagram", "load", "Model", "Simulation", "resume", "Result"]
"""The names that most programs use."""
STUDIES = {
    "sweep": [],
    "propagate": ["Moments"],
    "perturb": ["Perturbation"],
    "trim": ["Trim"],
    "linearize": ["LinearModel"],
    "margins": ["Margins"],
    "fit": ["Experiment", "Fit", "FittedExperiment"],
    "gradient": ["Gradient"],
    "optimize": ["Optimum"],
    "sobol": ["SobolIndices"],
    "cross_validate": [],
    "inspect": ["Inspection", "BlockInfo", "PortInfo", "StateInfo", "ParameterInfo"],
}
"""Each study, and the classes that are listed after it."""
RESULT_OPTIONS = {
    "merge_init_into_class": False,
    "show_if_no_docstring": True,
    "filters": ["!^_", "!^(all_states|left_out|modes|settings|speeds)$"],
}
"""mkdocstrings' options for a study's result: all its attributes, but for those that only the engine uses."""
DESCRIBED_ELSEWHERE = ["functions"]
API_OPTIONS = {name: RESULT_OPTIONS for classes in STUDIES.values() for name in classes if name != "Experiment"} | {
    "Model": {"merge_init_into_class": False, "members": ["run", "start"]},
    "Simulation": {
        "merge_init_into_class": False,
        "inherited_members": True,
        "members": ["advance", "t", "__getitem__", "set", "when", "env", "rng", "stopped_by", "result", "save"],
    },
    "laws": {"members": ["split", "numbers", "draw"]},
}
"""mkdocstrings' options for the names whose constructor, or some of whose members, only the engine uses."""


def on_config(config: MkDocsConfig) -> None:
    """Make the menu from the README: a section for each table of pages under "Manual"."""
    manual = (ROOT / "README.md").read_text(encoding="utf-8").partition("\n## Manual\n")[2]
    config.nav = [{"Home": "README.md"}]
    for section in manual.split("\n### ")[1:]:
        heading, _, table = section.partition("\n")
        pages = re.findall(r"^\| \[(.+?)\]\((.+?)\)", table, re.MULTILINE)
        config.nav.append({heading: [{title: path} for title, path in pages]})


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the theme's files, the repository's pages, and the gallery's pictures."""
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT).as_posix() for pattern in SOURCES for path in sorted(ROOT.glob(pattern))]
    sources = [File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    pictures = [picture for example in EXAMPLES for picture in pictures_of(example, config)]
    return Files([*theme, *sources, *pictures])


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Add the generated entries to the two pages that have only their opening in the repository."""
    if page.file.src_uri == "docs/api.md":
        return "\n\n".join([markdown, *api_sections()])
    if page.file.src_uri == "docs/gallery.md":
        return "\n\n".join([markdown, *map(gallery_entry, EXAMPLES)])
    return markdown


def api_sections() -> Iterator[str]:
    """Yield the headings and the entries of the API reference."""
    studies = [name for study, classes in STUDIES.items() for name in (study, *classes)]
    others = sorted(set(wl.__all__) - {*FIRST_IN_API, *studies, *DESCRIBED_ELSEWHERE}, key=str.lower)
    sections = {"Diagrams and runs": FIRST_IN_API, "Studies and their results": studies, "All other names": others}
    for heading, names in sections.items():
        yield f"## {heading}"
        yield from map(api_entry, names)


def api_entry(name: str) -> str:
    """Return the lines that mkdocstrings replaces with a public name's documentation."""
    return f"::: wireloom.{name}\n    options: {json.dumps(API_OPTIONS.get(name, {}))}"


def pictures_of(example: Path, config: MkDocsConfig) -> Iterator[File]:
    """Run an example, and yield its drawing and its plot."""
    diagram = wl.load(example)
    yield File.generated(config, f"docs/gallery/{example.stem}.svg", content=diagram.draw().svg)
    figure = diagram.run(seed=1, progress=False).plot()
    figure.savefig(plot := io.BytesIO(), format="png", dpi=90)
    pyplot.close(figure)
    yield File.generated(config, f"docs/gallery/{example.stem}.png", content=plot.getvalue())


def gallery_entry(example: Path) -> str:
    """Return an example's section: its opening comment, its pictures, and its file, folded away."""
    name, text = example.stem, example.read_text(encoding="utf-8")
    comment = takewhile(lambda line: line.startswith("#"), text.splitlines())
    # An indented line is a command or an equation. Markdown shows it as code if it stands apart.
    lines = [f"\n    {line[1:].strip()}\n" if line.startswith("#  ") else line.lstrip("# ") for line in comment]
    parts = [
        f"## {wl.load(example).name}",
        escaped("\n".join(lines)),
        f"```sh\nwireloom run {name} --plot {name}.png\n```",
        f"[![The diagram of {name}](gallery/{name}.svg)](gallery/{name}.svg)",
        f"![The plot of {name}](gallery/{name}.png)",
        f'??? example "{example.name}"',
        textwrap.indent(f"```toml\n{text}```", "    "),
    ]
    return "\n\n".join(parts)
