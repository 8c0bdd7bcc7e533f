"""If, Switch Case and Merge, and MATLAB Function blocks that return early or keep variables."""

import numpy as np
import pytest
from simulink_files import B, function, write

import wireloom as wl

T = np.arange(9) * 0.5
U = T - 1.75
SOURCES = {
    "time": B("Clock"),
    "u": B("Bias", "time", Bias=-1.75),
    "held": B("ZeroOrderHold", "u", SampleTime=0.5),
}


def action(branch, source, block, **port):
    blocks = {"u": B("Inport"), "port": B("ActionPort", **port), "block": block, "y": B("Outport", "block")}
    return B("SubSystem", source, ifaction=branch, blocks=blocks)


def run(folder, blocks, form="new.slx"):
    outputs = {f"y_{name}": B("Outport", name) for name in blocks if name.startswith("out")}
    wl.load(write(folder, SOURCES | blocks | outputs, form, StopTime=4)).save(folder / "saved.toml")
    return wl.load(folder / "saved.toml").run(record_every=0.5)


@pytest.mark.parametrize("u", ["u", "held"])
def test_a_merge_shows_the_branch_that_ran_last(tmp_path, u):
    blocks = {
        "if": B("If", u, IfExpression="u1 < -1", ElseIfExpressions="u1 < 0 | u1 > 2, (u1 > 1) & ~(u1 > 1.5)"),
        "first": action("if:1", u, B("Gain", "u", Gain=10)),
        "second": action("if:2", u, B("Gain", "u", Gain=100)),
        "third": action("if:3", u, B("Constant", Value=3)),
        "other": action("if:4", u, B("Constant", Value=4)),
        "out_all": B("Merge", "first", "second", "third", "other", Inputs=4),
        "case": B("SwitchCase", u, CaseConditions="{0, [2 7]}", ShowDefaultCase="off"),
        "zero": action("case:1", u, B("Constant", Value=5)),
        "two": action("case:2", u, B("Constant", Value=6)),
        "out_some": B("Merge", "zero", "two", InitialOutput=-1),
    }
    result = run(tmp_path, blocks, "old.mdl")
    assert result["y_out_all"] == pytest.approx([-17.5, -12.5, -75, -25, 4, 4, 3, 4, 225])
    assert result["y_out_some"].tolist() == [-1, -1, 5, 5, 5, 5, 5, 5, 6]


def test_an_action_subsystem_holds_or_resets_its_states(tmp_path):
    blocks = {
        "one": B("Constant"),
        "if": B("If", "time", IfExpression="u1 < 1.25 | u1 > 2.25"),
        "out_held": action("if", "one", B("Integrator", "u")),
        "out_reset": action("if", "one", B("Integrator", "u"), InitializeStates="reset"),
    }
    result = run(tmp_path, blocks)
    assert result["y_out_held"] == pytest.approx([0, 0.5, 1, 1.25, 1.25, 1.5, 2, 2.5, 3])
    assert result["y_out_reset"] == pytest.approx([0, 0.5, 1, 1.25, 1.25, 0.25, 0.75, 1.25, 1.75])


def test_a_merge_of_other_signals_is_refused(tmp_path):
    with pytest.raises(wl.DiagramError, match="'out': each input is supported only straight from an action"):
        run(tmp_path, {"out": B("Merge", "u", "time")})


RETURNING = """function y = f(u)
y = 1;
if u < 0
    if u < -1, return; end
    y = 2;
end
switch floor(u)
    case 1
        y = 3; return
end
y = 10*y;
"""
KEEPING = """function y = f(u)
persistent total window
if isempty(total)
    total = 100*u;
    window = zeros(1, 2);
end
y = total + window(2);
total = total + u;
window = [u, window(1)];
end
"""


def test_a_function_returns_early_and_keeps_its_persistent_variables(tmp_path):
    blocks = {"out_early": function(RETURNING, {"u": "u"}, ["y"]), "out_kept": function(KEEPING, {"u": "held"}, ["y"])}
    result = run(tmp_path, blocks)
    assert result["y_out_early"].tolist() == [1, 1, 20, 20, 10, 10, 3, 3, 10]
    assert result["y_out_kept"] == pytest.approx(100 * U[0] + np.cumsum(U) - U + np.r_[0, 0, U[:-2]])


@pytest.mark.parametrize("test", ["k >= 1 && k <= 2 && v(k) > 0", "~(k < 1 || k > 2 || v(k) < 0)"])
def test_a_short_circuit_guards_an_index_that_follows_a_signal(tmp_path, test):
    code = f"function y = f(u)\nv = [-1 1]; k = floor(u) + 1; y = 0;\nif {test}, y = 1; end"
    result = run(tmp_path, {"out": function(code, {"u": "held"}, ["y"])})
    assert result["y_out"].tolist() == (np.floor(U) == 1).tolist()


@pytest.mark.parametrize(
    ("body", "source", "expected"),
    [
        ("persistent p\nif isempty(p), p = 0; end\np = p + u; y = p;", "u", "each step of a variable-step solver"),
        ("persistent p\ny = u;", "held", "still empty"),
        ("persistent p\np = [p u]; y = u;", "held", "changes its size"),
        ("y = u" + "(1)" * 3000 + ";", "u", "line 2, it is nested too deeply"),
        ("y = u; for k = 1:2, if u, return; end; end", "u", "'return' is not supported"),
        ("y = u;" + "if u > 1, if u > 2, return; end; end\n" * 40, "u", "limit of 1,000 branches"),
    ],
    ids=range(6),
)
def test_what_no_formula_can_keep_or_skip_is_refused(tmp_path, body, source, expected):
    with pytest.raises(wl.DiagramError, match=expected):
        run(tmp_path, {"out": function(f"function y = f(u)\n{body}", {"u": source}, ["y"])})
