"""Writes small Simulink models, in each of the formats."""

import zipfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

FORMATS = ["old.mdl", "new.mdl", "old.slx", "new.slx"]
_ids = count(1)


@dataclass
class Block:
    """`inputs` lists the sources as "name" or "name:port", with "=label" for a name on the line."""

    type: str
    inputs: tuple
    parameters: dict
    id: int = field(default_factory=lambda: next(_ids))


def B(kind, *inputs, **parameters):
    """A block. The keywords in `_STRUCTURE` are its structure, and the others its parameters."""
    if "/" in kind:
        return Block("Reference", inputs, {"SourceBlock": kind} | parameters)
    return Block(kind, inputs, parameters)


def function(script, inputs, outputs):
    """A MATLAB Function block, with its inputs as {argument: source}."""
    ports = {name: B("Inport", Port=place) for place, name in enumerate(inputs, 1)}
    ports |= {name: B("Outport", Port=place) for place, name in enumerate(outputs, 1)}
    return B("SubSystem", *inputs.values(), blocks=ports, script=script, SFBlockType="MATLAB Function")


_STRUCTURE = {"blocks", "mask", "initialization", "script", "enable", "trigger", "ifaction"}
_CONTROL_PORTS = "enable", "trigger", "ifaction"


def _plain(block):
    return {key: value for key, value in block.parameters.items() if key not in _STRUCTURE}


def _lines(blocks):
    for name, block in blocks.items():
        ends = [*enumerate(block.inputs, 1), *((port, block.parameters.get(port)) for port in _CONTROL_PORTS)]
        for port, wire in ends:
            if wire is not None:
                wire, _, label = wire.partition("=")
                source, _, output = wire.partition(":")
                yield source, output or "1", name, str(port), label


def _scripts(blocks, prefix=""):
    for name, block in blocks.items():
        if "script" in block.parameters:
            yield prefix + name, block.parameters["script"]
        yield from _scripts(block.parameters.get("blocks", {}), f"{prefix}{name}/")


def _entries(parameters):
    def quoted(value):
        text = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        return f'"{text}"'

    return "".join(f"{key}\t{quoted(value)}\n" for key, value in parameters.items())


def _mdl_system(blocks):
    text = "System {\n"
    for name, block in blocks.items():
        text += f"Block {{\nBlockType {block.type}\n{_entries({'Name': name} | _plain(block))}"
        if mask := block.parameters.get("mask"):
            variables = "".join(f"{key}=@{place};" for place, key in enumerate(mask, 1))
            text += _entries({"MaskVariables": variables, "MaskValueString": "|".join(mask.values())})
            text += _entries({"MaskInitialization": block.parameters.get("initialization", "")})
        text += (_mdl_system(block.parameters["blocks"]) if "blocks" in block.parameters else "") + "}\n"
    for source, output, target, port, label in _lines(blocks):
        text += f"Line {{\n{_entries({'Name': label, 'SrcBlock': source})}SrcPort {output}\nPoints [1, 2; 3, 4]\n"
        text += f"Branch {{\n{_entries({'DstBlock': target})}DstPort {port}\n}}\n}}\n"
    return text + "}\n"


def _ps(parameters):
    return "".join(f'<P Name="{key}">{escape(str(value))}</P>' for key, value in parameters.items())


def _xml_system(blocks, parts, name):
    text = "<System>"
    for key, block in blocks.items():
        text += f'<Block BlockType="{block.type}" Name={quoteattr(key)} SID="{block.id}">{_ps(_plain(block))}'
        if mask := block.parameters.get("mask"):
            text += f"<Mask><Initialization>{escape(block.parameters.get('initialization', ''))}</Initialization>"
            text += "".join(
                f'<MaskParameter Name="{k}"><Value>{escape(v)}</Value></MaskParameter>' for k, v in mask.items()
            )
            text += "</Mask>"
        if "blocks" in block.parameters:
            text += _xml_system(block.parameters["blocks"], parts, f"system_{block.id}")
        text += "</Block>"
    for source, output, target, port, label in _lines(blocks):
        start = f"{blocks[source].id}#{'out:' * output.isdigit()}{output}"
        end = f"{blocks[target].id}#{'in:' * port.isdigit()}{port}"
        text += f"<Line>{_ps({'Name': label, 'Src': start, 'Dst': end})}</Line>"
    if parts is None:
        return text + "</System>"
    parts[f"simulink/systems/{name}.xml"] = text + "</System>"
    return f'<System Ref="{name}"/>'


def write(folder, blocks, form="new.slx", **settings):
    """Write a model, and return its path. `settings` are the solver's, and callbacks."""
    path = Path(folder) / form
    own = {key: value for key, value in settings.items() if key.endswith("Fcn")}
    if form == "old.mdl":
        charts = "".join(
            f"chart {{\nid {k}\n{_entries({'name': name})}type EML_CHART\n}}\n"
            f"state {{\nchart {k}\neml {{\n{_entries({'script': script})}}}\n}}\n"
            for k, (name, script) in enumerate(_scripts(blocks), 2)
        )
        path.write_text(
            f"Model {{\n{_entries(settings)}{_mdl_system(blocks)}}}\n# Charts\nStateflow {{\n{charts}}}\n", "utf-8"
        )
        return path
    solver = f'<Object ClassName="Simulink.SolverCC">{_ps(settings)}</Object>'
    configuration = f'<Object ClassName="Simulink.ConfigSet"><Array>{solver}</Array></Object>'
    charts = "".join(
        f"<chart>{_ps({'name': name, 'type': 'EML_CHART'})}<Children><state><eml>{_ps({'script': script})}</eml>"
        "</state></Children></chart>"
        for name, script in _scripts(blocks)
    )
    parts = {"simulink/stateflow.xml": f"<Stateflow>{charts}</Stateflow>"}
    if form == "old.slx":
        model = f"<ConfigurationSet>{configuration}</ConfigurationSet>{_xml_system(blocks, None, '')}"
    else:
        model = _xml_system(blocks, parts, "system_root")
        parts["simulink/configSet0.xml"] = f"<ConfigSet>{configuration}</ConfigSet>"
        active = '<ConfigSet PartName="/simulink/configSet0.xml" Active="true"/>'
        parts["simulink/configSetInfo.xml"] = f"<ConfigSetInfo>{active}</ConfigSetInfo>"
    parts["simulink/blockdiagram.xml"] = f"<ModelInformation><Model>{_ps(own)}{model}</Model></ModelInformation>"
    if form == "new.mdl":
        body = "".join(f"__MWOPC_PART_BEGIN__ /{name}\n{text}\n\n" for name, text in parts.items())
        path.write_text(f"# MathWorks OPC Text Package\nModel {{\n}}\n{body}__MWOPC_PACKAGE_END__\n", "utf-8")
    else:
        archive(path, parts)
    return path


def archive(path, parts):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, text in parts.items():
            file.writestr(name, text)
    return path
