"""Formats, workspaces, refusals and the command."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import savemat
from simulink_files import FORMATS, B, archive, function, write

import wireloom as wl
import wireloom_simulink
from wireloom_simulink import read

LOOP = {
    "goal": B("Inport"),
    "Step\n1": B("Step", Time=0, After="level", Position="[10, 20, 30, 60]", BlockMirror="on"),
    "k": B("Sum", "Step\n1", "plant", "goal", Inputs="+-+"),
    "code": function('function y = f(e, k)\n% a "gain"\ny = k*e;', {"e": "k"}, ["y"]),
    "plant": B(
        "SubSystem",
        "code",
        mask={"gain": "1/motor.J"},
        blocks={
            "in": B("Inport"),
            "scaled": B("Gain", "in", Gain="gain"),
            "1/s": B("Integrator", "scaled"),
            "log": B("ToWorkspace", "scaled", VariableName="push"),
            "out": B("Outport", "1/s"),
        },
    ),
    "level": B("Outport", "plant"),
}


def refusal(path, **options):
    with pytest.raises(wl.DiagramError) as raised:
        read(path, **options)
    return str(raised.value)


def script(folder, text):
    (folder / "values.m").write_text(text)
    return folder / "values.m"


def test_every_format_gives_the_same_diagram(tmp_path):
    values = "level = 2; motor.J = 4; k = 3*motor.J;"
    for form in FORMATS:
        d = wl.load(write(tmp_path, LOOP, form, StopTime=1, RelTol=1e-9, InitFcn=values))
        d.name = "loop"
        d.save(tmp_path / f"{form}.toml")
    assert len({(tmp_path / f"{form}.toml").read_text() for form in FORMATS}) == 1
    assert d.parameters == {"level_2": 2, "motor_J": 4, "k": "3*motor_J"}
    assert d.settings == {"t_end": 1, "rtol": 1e-9}
    assert d.layout["Step_1"] == {"at": [20, 40], "flipped": True}
    final = d.run(parameters={"k": {"values": [4, 8]}}).final
    assert np.allclose(final["level"], 2 - 2 * np.exp([-1, -2]))
    assert np.allclose(final["push"], [2, 4] * np.exp([-1, -2]))


def test_the_command_reads_both_kinds_of_workspace(tmp_path):
    savemat(tmp_path / "values.mat", {"motor": {"J": 4.0}, "level": 1.0, "unused": np.array([1j])})
    values = script(tmp_path, "clear all; clc\nlevel = 2;\nsys = tf(1, [1 1]);\nk = motor.J/2;\nplot(k)")
    arguments = [
        write(tmp_path, LOOP),
        "--out",
        tmp_path / "m.toml",
        "--workspace",
        tmp_path / "values.mat",
        "--workspace",
        values,
    ]
    done = CliRunner().invoke(wl.plugins.commands()["convert"], list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0
    assert sorted(map(str, wl.load(tmp_path / "m.toml").parameters.values())) == ["2.0", "4.0", "motor_J/2"]


def test_variables_that_are_not_real_doubles_are_refused(tmp_path):
    savemat(tmp_path / "values.mat", {"z": 1 + 2j, "n": np.int8(3)})
    model = write(tmp_path, {"a": B("Constant", Value="z"), "b": B("Constant", Value="n")})
    assert refusal(model, workspace=tmp_path / "values.mat").count("not an array of real doubles") == 2


def test_a_mat_file_that_crashes_its_reader_is_refused(tmp_path):
    savemat(path := tmp_path / "data.mat", {"k": 2.0})
    content = bytearray(path.read_bytes())
    content[-16] = 14  # The numbers' type becomes that of a matrix.
    path.write_bytes(content)
    with pytest.raises(wl.DiagramError, match="it is damaged"):
        wireloom_simulink.read(write(tmp_path, {"c": B("Constant", Value="k")}), path)


def test_a_variable_that_shapes_the_diagram_is_no_parameter(tmp_path):
    blocks = {"c": B("Constant", Value="ones(1, n)*n*a")}
    d = read(write(tmp_path, blocks), script(tmp_path, "m = 1; n = m + 1; a = 5;"))
    assert d.parameters == {"a": 5}
    assert d["c"].value == "[2*a, 2*a]"


def test_a_sample_time_may_be_a_parameter(tmp_path):
    blocks = {"time": B("Clock"), "hold": B("ZeroOrderHold", "time", SampleTime="2*Ts")}
    d = wl.load(write(tmp_path, blocks, PreLoadFcn="Ts = 2;"))
    assert (d.parameters, d.run().final["hold"]) == ({"Ts": 2}, 8)


def test_nothing_in_a_file_is_run(tmp_path):
    mark = tmp_path / "mark"
    code = f"system('touch {mark}'); k = eval('1');"
    model = write(tmp_path, {"g": B("Gain", Gain="k"), "c": B("Constant", Value="__import__('os')")}, InitFcn=code)
    assert "'eval'" in refusal(model)
    assert "'setup' in line 2, 'load' in line 3" in refusal(
        model, workspace=script(tmp_path, "k = 1\nsetup\nload data")
    )
    assert not mark.exists()


def test_all_refusals_come_in_one_error_by_path(tmp_path):
    inner = {
        "mex": B("S-Function", FunctionName="motor"),
        "parts": B("Demux", "mex"),
        "table": B("Lookup_n-D", InterpMethod="Cubic spline", ExtrapMethod="Cubic spline"),
        "code": function("function y = f(u)\ny = 0;\nwhile y < u\ny = y + 1;\nend", {"u": "mex"}, ["y"]),
    }
    blocks = {
        "outer": B("SubSystem", blocks=inner),
        "limits": B("Saturate", UpperLimit="top*scale", LowerLimit="bottom"),
        "narrow": B("Constant", OutDataTypeStr="single"),
        "count": B("Constant", OutDataTypeStr="int8"),
        "half": B("Gain", "count"),
        "extra": B("Abs", "count", "count", Commented="on"),
        "ports": B("Abs", "limits", "limits"),
        "linked": B("my_library/Motor"),
        "x": B("Integrator"),
        "last": B("Memory", "x"),
    }
    message = refusal(write(tmp_path, blocks))
    for expected in [
        "'outer/mex': it is an S-Function that runs the code 'motor'",
        "'outer/table': InterpMethod = 'Cubic spline'",
        "'outer/table': ExtrapMethod = 'Cubic spline'",
        "'outer/code': in its code's line 3, 'while'",
        "'top', 'scale'",
        "'bottom'",
        "'narrow': the data type 'single'",
        "'half': arithmetic on int8",
        "'ports': its input 2",
        "'my_library/Motor'",
        "'last': it runs at each step",
        "--workspace",
    ]:
        assert expected in message
    assert "outer/parts" not in message
    assert "extra" not in message


def test_a_given_step_is_the_period_of_a_memory(tmp_path):
    assert read(write(tmp_path, {"x": B("Integrator"), "last": B("Memory", "x")}), step=0.25)["last"].period == 0.25


def test_a_loop_that_grows_is_refused(tmp_path):
    assert "do not settle" in refusal(write(tmp_path, {"x": B("Integrator", "m"), "m": B("Mux", "x", Inputs=2)}))


def test_an_old_file_has_its_own_defaults_encoding_and_active_configuration(tmp_path):
    def configuration(number, stop):
        return f'Simulink.ConfigSet {{ $ObjectID {number} Array {{ Simulink.SolverCC {{ StopTime "{stop}" }} }} }}'

    text = f"""Model {{
        SavedCharacterEncoding "windows-1251"
        Array {{ {configuration(1, 5)} {configuration(9, 7)} }}
        Simulink.ConfigSet {{ $PropName "ActiveConfigurationSet" $ObjectID 9 }}
        BlockParameterDefaults {{ Block {{ BlockType Constant Value "3" }} }}
        System {{
            Block {{ BlockType Constant Name "ток" }}
            Block {{ BlockType Constant Name "for" Value "[1 "
                "2]" Port {{ PortNumber 1 Name "pair" DataLogging on }} }}
            Annotation {{ Name "A note" Position [5, 6] }}
        }}
    }}"""
    (tmp_path / "old.mdl").write_bytes(text.encode("windows-1251"))
    d = wl.load(tmp_path / "old.mdl")
    assert (d["ток"].value, list(d["for_"].value), d["pair"].formula, d.settings) == (3, [1, 2], "for_", {"t_end": 7})
    assert d.layout["note"] == {"note": "A note", "at": [5, 6]}


MAIN = "simulink/blockdiagram.xml"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({MAIN: '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'}, "entities"),
        ({MAIN: "<ModelInformation><Model>"}, "not valid XML"),
        ({"other.xml": "<a/>"}, "no Simulink model"),
        ({MAIN: "<a><Library><System/></Library></a>"}, "library"),
        ({MAIN: '<a><Model><System Ref="gone"/></Model></a>'}, "lacks the part"),
        ({MAIN: '<a><Model><System><Line><P Name="Src">4#out:1</P></Line></System></Model></a>'}, "missing block"),
        (
            {
                MAIN: '<a><Model><System Ref="s"/></Model></a>',
                "simulink/systems/s.xml": '<System><Block><System Ref="s"/></Block></System>',
            },
            "nest deeper",
        ),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, parts, expected):
    assert expected in refusal(archive(tmp_path / "bad.slx", parts))


def test_cut_encrypted_and_oversized_files_are_refused(tmp_path):
    for form in FORMATS:
        path = write(tmp_path, LOOP, form)
        path.write_bytes(path.read_bytes()[:-200])
        assert "damaged" in refusal(path)
    for attribute, value, expected in ("flag_bits", 1, "encrypted"), ("file_size", 2**30, "too large"):
        with zipfile.ZipFile(tmp_path / "bad.slx", "w") as file:
            file.writestr(MAIN, "<a/>")
            setattr(file.getinfo(MAIN), attribute, value)
        assert expected in refusal(tmp_path / "bad.slx")
    (tmp_path / "bad.mat").write_bytes(b"MATLAB" * 50)
    assert "damaged" in refusal(write(tmp_path, LOOP), workspace=tmp_path / "bad.mat")


def test_the_manual_leads_from_a_file_to_a_study_and_to_c(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "migrating.md").read_text(encoding="utf-8")
    pid = {"SourceType": "PID 1dof", "Controller": "PI", "TimeDomain": "Discrete-time", "SampleTime": "Ts"}
    controller = {
        "error": B("Inport"),
        "PID": B("slpidlib/PID Controller", "error", P="Kp", I="Ki", **pid),
        "drive": B("Outport", "PID"),
    }
    blocks = {
        "Step": B("Step", Time=0),
        "Sum": B("Sum", "Step", "Motor", Inputs="+-"),
        "Controller": B("SubSystem", "Sum", blocks=controller),
        "Motor": B("TransferFcn", "Controller", Numerator="1/b", Denominator="[tau 1]"),
        "speed": B("Outport", "Motor"),
    }
    monkeypatch.chdir(tmp_path)
    values = script(tmp_path, re.findall(r"```matlab\n(.*?)```", page, re.DOTALL)[0])
    read(write(tmp_path, blocks, StopTime=1), values).save("speed.toml")
    names = {}
    exec("\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)), names)
    assert 0 < (names["overshoot"] > 0.1).mean() < 1
    assert all(word in Path("controller.h").read_text() for word in ("controller_step", "error", "drive", "Kp", "Ki"))


def test_the_package_follows_the_rules_for_plugins():
    readme = Path(__file__).parents[1] / "README.md"
    wl.testing.check_plugin(wireloom_simulink, slow_imports=["matplotlib", "scipy", "lark"], readme=readme)
