"""A Simulink model as data: systems of blocks and lines, with every parameter still the text that the file has."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element

import wireloom as wl
from wireloom_simulink.files.parts import MAIN_PART, read_parts

DEEPEST_NESTING = 32
"""Of subsystems, as in Wireloom."""
MOST_BLOCKS = 100_000

Port = int | str
"""A port's number, from 1, or its role: "enable", "trigger", "state"."""


@dataclass(frozen=True)
class Mask:
    """The variables that a mask gives to the blocks under it."""

    code: dict[str, str]
    """The variables whose values are MATLAB expressions."""
    texts: dict[str, str]
    initialization: str


@dataclass(frozen=True)
class Chart:
    """The Stateflow chart behind a MATLAB Function block."""

    script: str
    parameters: dict[str, str]
    data_types: dict[str, str]


@dataclass(eq=False)
class Block:
    """One block of a model, with the lines into it."""

    type: str
    name: str
    path: str
    """From the top of the model, with slashes, on one line."""
    parameters: dict[str, str]
    mask: Mask | None = None
    system: "System | None" = None
    chart: Chart | None = None
    sources: dict[Port, "Line"] = field(default_factory=dict)
    """The line into each wired input."""
    logged: dict[Port, str] = field(default_factory=dict)
    """The name of each logged output."""
    input_count: int | None = None
    """How many inputs it has, if the file says."""


@dataclass(frozen=True)
class Line:
    """Where the line into an input comes from, and its name."""

    block: Block
    port: Port
    label: str


@dataclass(frozen=True)
class System:
    """The contents of a model's top level, or of a subsystem."""

    blocks: list[Block]
    annotations: list[dict[str, str]]

    def of_type(self, kind: str) -> list[Block]:
        return [block for block in self.blocks if block.type == kind and not is_commented(block)]

    def walk(self) -> Iterator[Block]:
        """Yield the blocks at every depth, apart from those that are commented out."""
        for block in self.blocks:
            if not is_commented(block):
                yield block
                yield from block.system.walk() if block.system else ()


@dataclass(frozen=True)
class Model:
    """A whole file. `workspace` holds its own variables, in the format of a .mat file."""

    root: System
    parameters: dict[str, str]
    """The model's own parameters, and those of its active configuration."""
    workspace: bytes | None

    @property
    def has_simplified_start(self) -> bool:
        """Whether the model uses Simulink's simplified initialization mode, and not the classic one."""
        return self.parameters.get("UnderspecifiedInitializationDetection") == "Simplified"


def is_commented(block: Block) -> bool:
    return block.parameters.get("Commented", "off") != "off"


def one_line(name: str) -> str:
    return " ".join(name.split())


def numbers_in(text: str) -> list[float]:
    """Return the numbers of a position or of a list of links, such as "[10, 20]"."""
    return [float(number) for number in re.findall(r"-?\d{1,9}(?:\.\d+)?", text)]


def read_model(path: Path) -> Model:
    """Read an .slx or .mdl file."""
    parts, workspace = read_parts(path)
    model = parts[MAIN_PART].find("Model")
    if model is None or model.find("System") is None:
        is_library = any(parts[MAIN_PART].find(tag) is not None for tag in ("Library", "Subsystem"))
        raise wl.DiagramError("It is a library or a subsystem, not a model." if is_library else "It holds no model.")
    parameters = _entries(model)
    for group in model.findall("ModelWorkspace") + model.findall("Object[@PropName='ModelWorkspace']"):
        parameters |= _entries(group)
    parameters |= _configuration(parts)
    return Model(_Reader(parts).system(model.findall("System")[0], "", 0), parameters, workspace)


def _entries(element: Element) -> dict[str, str]:
    """Return an element's named texts. Files keep them as attributes or as `P` elements."""
    return element.attrib | {entry.get("Name", ""): entry.text or "" for entry in element.findall("P")}


def _objects(element: Element, class_name: str) -> list[Element]:
    """Return the objects of a class at any depth."""
    others = (each for each in element.iter("Object") if _entries(each).get("ClassName") == class_name)
    return [*element.iter(class_name), *others]


def _configuration(parts: dict[str, Element]) -> dict[str, str]:
    """Return the settings of the active configuration. The oldest files have none, and keep them in the model."""
    holder = parts[MAIN_PART]
    for listed in parts.get("simulink/configsetinfo.xml", []):
        if listed.get("Active") == "true":
            holder = parts.get(listed.get("PartName", "").lower().lstrip("/"), holder)
    found = _objects(holder, "Simulink.ConfigSet") + _objects(holder, "Simulink.ConfigSetRef")
    found = [
        each for each in found if each.find("Array") is not None or "Ref" in _entries(each).get("ClassName", each.tag)
    ]
    marks = (_entries(each) for each in holder.iterfind("*/*") if each.tag != "P")
    marks_inside = (_entries(each) for each in holder.iterfind(".//ConfigurationSet/*"))
    active = {
        mark.get("ObjectID") or mark.get("Reference")
        for mark in (*marks, *marks_inside)
        if mark.get("PropName") == "ActiveConfigurationSet"
    }
    chosen = [each for each in found if _entries(each).get("ObjectID", "") in active] or found
    if not chosen:
        return {}
    if chosen[0].find("Array") is None or "Ref" in _entries(chosen[0]).get("ClassName", chosen[0].tag):
        raise wl.DiagramError("Its configuration is a reference to a variable. Copy that into the model.")
    settings: dict[str, str] = {}
    for component in "SolverCC", "DataIOCC", "DebuggingCC", "OptimizationCC":
        for each in _objects(chosen[0], f"Simulink.{component}"):
            settings |= _entries(each)
    return settings


class _Reader:
    """Reads systems, and gives their blocks the file's defaults and their charts."""

    def __init__(self, parts: dict[str, Element]) -> None:
        self.parts = parts
        self.count = 0
        self.charts = _charts(parts)
        tables = [part.iterfind(".//BlockParameterDefaults/Block") for part in parts.values()]
        defaults = [_entries(block) for table in tables for block in table]
        self.defaults = {entries.get("BlockType"): entries for entries in defaults}

    def system(self, element: Element, prefix: str, depth: int) -> System:
        if depth > DEEPEST_NESTING:
            raise wl.DiagramError(f"Its subsystems nest deeper than the limit of {DEEPEST_NESTING} levels.")
        if reference := element.get("Ref"):
            part = f"simulink/systems/{reference.lower()}.xml"
            if part not in self.parts:
                raise wl.DiagramError(f"It is damaged: it lacks the part {part}.")
            element = self.parts[part]
        blocks = [self.block(each, prefix, depth) for each in element.findall("Block")]
        ends = _Ends(blocks, prefix)
        for line in element.findall("Line"):
            ends.connect(line)
        return System(blocks, [_entries(each) for each in element.findall("Annotation")])

    def block(self, element: Element, prefix: str, depth: int) -> Block:
        self.count += 1
        if self.count > MOST_BLOCKS:
            raise wl.DiagramError(f"It is too large: the limit is {MOST_BLOCKS:,} blocks.")
        own = _entries(element)
        for instance in element.findall("InstanceData"):
            own |= _entries(instance)
        kind = own.get("BlockType", "")
        name = own.get("Name", "")
        path = prefix + one_line(name).replace("/", "//")
        block = Block(kind, name, path, self.defaults.get(kind, {}) | own, _mask(element, own))
        block.chart = self.charts.get(path)
        counts = element.find("PortCounts")
        if listed := numbers_in(own.get("Ports", "") if counts is None else counts.get("in", "0")):
            block.input_count = int(listed[0])
        if (inner := element.find("System")) is not None:
            block.system = self.system(inner, f"{path}/", depth + 1)
        for port in map(_entries, element.findall("Port") + element.findall("PortProperties/Port")):
            if port.get("DataLogging") == "on":
                is_custom = port.get("DataLoggingNameMode") == "Custom"
                label = (
                    port.get("UserSpecifiedLogName") or port.get("DataLoggingName") if is_custom else port.get("Name")
                )
                block.logged[_port(port.get("PortNumber") or port.get("Index", "1"))] = label or f"{name}_log"
        return block


def _port(text: str) -> Port:
    number = re.fullmatch(r"(?:in:|out:)?(\d{1,9})", text)
    return int(number[1]) if number else text


class _Ends:
    """Finds the blocks at the ends of a system's lines. Files name them by "SID#in:1", or by name and port."""

    def __init__(self, blocks: list[Block], prefix: str) -> None:
        self.by_name = {block.name: block for block in blocks}
        self.by_id = {block.parameters.get("SID"): block for block in blocks}
        self.place = repr(prefix.rstrip("/")) if prefix else "the top level"

    def connect(self, line: Element) -> None:
        entries = _entries(line)
        if source := self.end(entries, "Src"):
            for branch in [line, *line.iter("Branch")]:
                if target := self.end(_entries(branch), "Dst"):
                    block, port = target
                    block.sources[port] = Line(*source, entries.get("Name", ""))

    def end(self, entries: dict[str, str], side: str) -> tuple[Block, Port] | None:
        if side in entries:
            key, _, port = entries[side].partition("#")
            block = self.by_id.get(key)
        elif f"{side}Block" in entries:
            key = entries[f"{side}Block"]
            port = entries.get(f"{side}Port", "1")
            block = self.by_name.get(key)
        else:
            return None
        if block is None:
            raise wl.DiagramError(f"It is damaged: a line in {self.place} names the missing block {key!r}.")
        return block, _port(port)


def _mask(block: Element, entries: dict[str, str]) -> Mask | None:
    """Read a mask in any of its three forms: an element, an object, or the block's own entries."""
    variables: list[tuple[str, str, bool, list[str]]] = []
    objects = [each for each in block.findall("Object") if _entries(each).get("PropName") == "MaskObject"]
    if (mask := block.find("Mask")) is not None:
        initialization = mask.findtext("Initialization", "")
        for each in mask.iter("MaskParameter"):
            options = [option.text or "" for option in each.iter("Option")] if each.get("Type") == "popup" else []
            variables.append((each.get("Name", ""), each.findtext("Value", ""), each.get("Evaluate") != "off", options))
    elif objects:
        initialization = _entries(objects[0]).get("Initialization", "")
        for each in objects[0].iter("Object"):
            if {"Name", "Value"} <= (found := _entries(each)).keys():
                cells = [cell.text or "" for cell in each.findall("Array/Cell") + each.findall("Array/P[@Name='Cell']")]
                options = cells if found.get("Type") == "popup" else []
                variables.append((found["Name"], found["Value"], found.get("Evaluate") != "off", options))
    elif "MaskVariables" in entries or "MaskInitialization" in entries:
        initialization = entries.get("MaskInitialization", "")
        values = dict(enumerate(entries.get("MaskValueString", "").split("|"), 1))
        styles = dict(enumerate(re.findall(r"\w+(?:\((.*?)\)(?=,|$))?", entries.get("MaskStyleString", "")), 1))
        for name, mark, place in re.findall(r"(\w+)=([@&])(\d{1,9})", entries.get("MaskVariables", "")):
            options = styles[int(place)].split("|") if styles.get(int(place)) else []
            variables.append((name, values.get(int(place), ""), mark == "@", options))
    else:
        return None
    code = {name: _mask_code(value, options) for name, value, is_code, options in variables if is_code}
    return Mask(code, {name: value for name, value, is_code, _ in variables if not is_code}, initialization)


def _mask_code(value: str, options: list[str]) -> str:
    """Return what an evaluated variable stands for: a popup for the place of its choice, and a checkbox for 1 or 0."""
    return str(options.index(value) + 1) if value in options else {"on": "1", "off": "0"}.get(value, value)


def _charts(parts: dict[str, Element]) -> dict[str, Chart]:
    """Return the charts of MATLAB Function blocks by path. In old .mdl files, a chart's members stand beside it."""
    charts = {}
    for part in parts.values():
        beside: dict[float, list[Element]] = {}
        for member in part.findall("Stateflow/state") + part.findall("Stateflow/data"):
            entries = _entries(member)
            for owner in numbers_in(entries.get("chart") or entries.get("linkNode", ""))[:1]:
                beside.setdefault(owner, []).append(member)
        for chart in part.iter("chart"):
            entries = _entries(chart)
            members = [*chart.iterfind("Children/*"), *beside.get((numbers_in(entries.get("id", "")) or [-1])[0], [])]
            scripts = [_entries(code).get("script", "") for member in members for code in member.findall("eml")]
            data = [_entries(member) for member in members if member.tag == "data"]
            if entries.get("type") == "EML_CHART" and scripts:
                types = {each.get("name", ""): each.get("dataType", "double") for each in data}
                path = "/".join(map(one_line, entries.get("name", "").split("/")))
                charts[path] = Chart(scripts[0], entries, types)
    return charts
