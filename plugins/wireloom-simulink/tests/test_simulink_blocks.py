"""Each block against its equation. Many share one model, so that few are compiled."""

import numpy as np
import pytest
from scipy import signal
from simulink_files import B, function, write

import wireloom as wl
import wireloom_simulink

pytestmark = pytest.mark.filterwarnings("ignore::wireloom_simulink.ConversionWarning")

T = np.arange(9) * 0.5
K = np.arange(9)
U = T - 1.75
V = np.stack([U, 2 * U, T], axis=1)
M = np.array([[1, 2, 3], [4, 5, 6]])
PULSES = np.array([0, 1, 1, 0, 0, 1, 1, 0, 0])
LOGIC = "simulink/Logic and Bit\nOperations"
COMPARE = f"{LOGIC}/Compare\nTo Constant"
BACKWARD = "Integration: Backward Euler"


def pid(*inputs, **parameters):
    return B("slpidlib/PID Controller", *inputs, SourceType="PID 1dof", **parameters)


def sampled_pid(**parameters):
    return pid("u", TimeDomain="Discrete-time", SampleTime=0.5, P=2, I=3, D=0.5, N=1, **parameters)


def response(num, den, u=U):
    return signal.lfilter(np.r_[np.zeros(len(den) - len(num)), num], den, u)


def shifted(u, first):
    return np.concatenate([first, u[: len(u) - len(first)]])


def run(folder, shared, cases, **settings):
    outputs = {f"y_{name}": B("Outport", name) for name in cases}
    blocks = shared | {name: block for name, (block, _) in cases.items()} | outputs
    wl.load(write(folder, blocks, StopTime=4, **settings)).save(folder / "saved.toml")
    return wl.load(folder / "saved.toml").run(record_every=0.5, seed=1)


SHARED = {
    "time": B("Clock"),
    "u": B("Bias", "time", Bias=-1.75),
    "twice": B("Gain", "u", Gain=2),
    "v": B("Mux", "u", "twice", "time", Inputs=3),
    "one": B("Constant"),
    "m": B("Constant", Value="[1 2 3; 4 5 6]"),
    "pulses": B("DiscretePulseGenerator", Period=4, PulseWidth=2, PhaseDelay=1, SampleTime=0.5),
}
STATIC = {
    "sum": (B("Sum", "u", "v", "one", Inputs="|+-+"), U[:, None] - V + 1),
    "sum_of_elements": (B("Sum", "v", Inputs="-"), -V.sum(axis=1)),
    "sum_of_rows": (B("Sum", "m", Inputs=1, CollapseMode="Specified dimension", CollapseDim=2), [[6, 15]] * 9),
    "unwired": (B("Sum", "u"), U),
    "quotient": (B("Product", "time", "u", Inputs="*/"), T / U),
    "matrix_product": (B("Product", "m", "v", Multiplication="Matrix(*)"), V @ M.T),
    "square": (B("Constant", Value="[2 1; 0 4]"), [[[2, 1], [0, 4]]] * 9),
    "inverse": (B("Product", "square", Inputs="/", Multiplication="Matrix(*)"), [[[0.5, -0.125], [0, 0.25]]] * 9),
    "gains": (B("Gain", "u", Gain="[1 -2]"), np.outer(U, [1, -2])),
    "left_gain": (B("Gain", "v", Gain="[1 2 3; 4 5 6]", Multiplication="Matrix(K*u)"), V @ M.T),
    "row_gain": (B("Gain", "v", Gain="[1 2 3]", Multiplication="Matrix(K*u)"), V @ M[0]),
    "right_gain": (B("Gain", "gains", Gain="[1 2 3; 4 5 6]", Multiplication="Matrix(u*K)"), np.outer(U, [1, -2]) @ M),
    "saturated": (B("Saturate", "u"), np.clip(U, -0.5, 0.5)),
    "dead": (B("DeadZone", "u"), U - np.clip(U, -0.5, 0.5)),
    "polynomial": (B("Polyval", "v", Coefs="[3, 2, -10]"), 3 * V**2 + 2 * V - 10),
    "count": (B("Width", "m"), [6] * 9),
    "exponential": (B("Math", "u"), np.exp(U)),
    "modulus": (B("Math", "u", "one", Operator="mod"), U % 1),
    "remainder": (B("Math", "u", "one", Operator="rem"), np.fmod(U, 1)),
    "angle": (B("Trigonometry", "u", "one", Operator="atan2"), np.arctan(U)),
    "root": (B("Sqrt", "u", Operator="signedSqrt"), np.sign(U) * abs(U) ** 0.5),
    "rounded": (B("Rounding", "twice", Operator="round"), [-4, -3, -2, -1, 1, 2, 3, 4, 5]),
    "greatest": (B("MinMax", "v", Function="max"), V.max(axis=1)),
    "least": (B("MinMax", "v", "one", Inputs=2), np.minimum(V, 1)),
    "fcn": (B("Fcn", "v", Expr="-u[1]^2 + sgn(u(2))*!(u[3] != 1) + u"), -(U**2) - (T == 1) + U),
    "interpreted": (B("MATLABFcn", "v", MATLABFcn="u(end:-1:1)"), V[:, ::-1]),
    "compared": (B(COMPARE, "time", const=1), T <= 1),
    "related": (B("RelationalOperator", "time", "one"), T >= 1),
    "nand": (B("Logic", "compared", "related", Operator="NAND"), T != 1),
    "parity": (B("Logic", "compared", "related", "one", Operator="XOR", Inputs=3), T == 1),
    "all": (B("Logic", "v", Inputs=1), T != 0),
    "switched": (B("Switch", "v", "time", "one", Threshold=2), np.where(T[:, None] >= 2, V, 1)),
    "on_boolean": (B("Switch", "u", "related", "one"), np.where(T >= 1, U, 1)),
    "manual": (B("ManualSwitch", "v", "one", CurrentSetting=0), np.ones((9, 3))),
    "chosen": (
        B("MultiPortSwitch", "time", "u", "one", Inputs=2, DiagnosticForDefault="None"),
        np.where(T // 1 == 1, U, 1),
    ),
    "indexed": (B("MultiPortSwitch", "pulses", "v", Inputs=1, DataPortOrder="Zero-based contiguous"), V[K, PULSES]),
    "large": (B("Gain", "u", Gain=101), 101 * U),
    "wrapped": (
        B("DataTypeConversion", "large", OutDataTypeStr="int8", SaturateOnIntegerOverflow="off"),
        (101 * U).astype(int).astype(np.int8),
    ),
    "clipped": (B("DataTypeConversion", "large", OutDataTypeStr="uint8", RndMeth="Floor"), np.maximum(101 * U // 1, 0)),
    "selected": (B("Selector", "v", Indices="[3, 1]"), V[:, [2, 0]]),
    "column": (B("Selector", "m", IndexOptions="Select all,Index vector (dialog)", Indices="1,2"), [[2, 5]] * 9),
    "by_port": (B("Selector", "v", "pulses", IndexOptions="Index vector (port)", IndexMode="Zero-based"), V[K, PULSES]),
    "reshaped": (B("Reshape", "m"), [[1, 4, 2, 5, 3, 6]] * 9),
    "uneven": (B("Demux", "v", Outputs=2), V[:, :2]),
    "rest": (B("Abs", "uneven:2"), T),
    "extended": (
        B("Lookup_n-D", "u", NumberOfTableDimensions=1, BreakpointsForDimension1="-1:1", Table="[2 0 1]"),
        np.maximum(-2 * U, U),
    ),
    "held_ends": (
        B("Lookup", "u", InputValues="[0 1]", Table="[2 4]", LookUpMeth="Interpolation-Use End Values"),
        np.interp(U, [0, 1], [2, 4]),
    ),
    "flat": (
        B(
            "Lookup_n-D",
            "time",
            NumberOfTableDimensions=1,
            BreakpointsForDimension1="1:3",
            Table="[5 7 9]",
            InterpMethod="Flat",
        ),
        [5, 5, 5, 5, 7, 7, 9, 9, 9],
    ),
    "bilinear": (
        B(
            "Lookup_n-D",
            "u",
            "time",
            BreakpointsForDimension1="[0 1]",
            BreakpointsForDimension2="1:3",
            Table="[1 2 3; 2 4 6]",
        ),
        (U + 1) * T,
    ),
    "step": (B("Step"), T >= 1),
    "ramp": (B("simulink/Sources/Ramp", slope=2, start=1, X0=3), 3 + 2 * np.maximum(T - 1, 0)),
    "sine": (B("Sin", Amplitude=2, Bias=1, Frequency=3, Phase="pi/2"), 2 * np.cos(3 * T) + 1),
    "counted_sine": (B("Sin", SineType="Sample based", Offset=2, SampleTime=0.5), np.sin(2 * np.pi * (K + 2) / 10)),
    "square_wave": (B("SignalGenerator", WaveForm="square", Frequency=0.5), np.where(T % 2 < 1, -1, 1)),
    "timed_pulses": (B("DiscretePulseGenerator", PulseType="Time based", PulseWidth=50, PhaseDelay=0.5), PULSES),
    "ticks": (B("DigitalClock"), T // 1),
    "data": (B("FromWorkspace", VariableName="[1 0; 2 2; 3 1]"), np.minimum(2 * (T - 1), 4 - T)),
    "steps": (
        B(
            "FromWorkspace",
            VariableName="timeseries([4 5], [1 3])",
            Interpolate="off",
            OutputAfterFinalValue="Setting to zero",
        ),
        [0, 0, 4, 4, 4, 4, 5, 0, 0],
    ),
    "passed": (B("Gain", "u", Gain=5, Commented="through"), U),
}

SAMPLED = {
    "hold": (B("ZeroOrderHold", "u", SampleTime=0.5), U),
    "slow": (B("UnitDelay", "u", X0=7), [7, 7, *np.repeat(U[::2], 2)[:7]]),
    "inheriting": (B("UnitDelay", "hold", SampleTime=-1), shifted(U, [0])),
    "vector_delay": (B("Delay", "v", SampleTime=0.5, InitialCondition=3), shifted(V, [[3] * 3] * 2)),
    "listed_delay": (B("Delay", "hold", DelayLength=3, InitialCondition="[4 5 6]"), shifted(U, [4, 5, 6])),
    "memory": (B("Memory", "hold", InheritSampleTime="on", X0=1), shifted(U, [1])),
    "seconds": (B("ZeroOrderHold", "time"), T // 1),
    "faster": (B("RateTransition", "seconds", OutPortSampleTime=0.5, X0=9), [9, 9, 0, 0, 1, 1, 2, 2, 3]),
    "forward": (B("DiscreteIntegrator", "u", SampleTime=0.5, gainval=2), response([1], [1, -1])),
    "backward": (
        B(
            "DiscreteIntegrator",
            "hold",
            SampleTime=-1,
            IntegratorMethod="Accumulation: Backward Euler",
            InitialConditionSetting="Auto",
        ),
        np.cumsum(U),
    ),
    "trapezoid": (
        B("DiscreteIntegrator", "u", SampleTime=0.5, IntegratorMethod="Integration: Trapezoidal"),
        T**2 / 2 - 1.75 * T,
    ),
    "restarted": (
        B(
            "DiscreteIntegrator",
            "one",
            "pulses",
            SampleTime=0.5,
            ExternalReset="rising",
            LimitOutput="on",
            UpperSaturationLimit=1.25,
        ),
        [0, 0, 0.5, 1, 1.25, 0, 0.5, 1, 1.25],
    ),
    "in_z": (B("DiscreteTransferFcn", "hold", SampleTime=-1), response([1], [1, 0.5])),
    "in_inverse_z": (B("DiscreteFilter", "u", Denominator="[1 0.5]", SampleTime=0.5), signal.lfilter([1], [1, 0.5], U)),
    "by_roots": (B("DiscreteZeroPole", "u", Poles="[0 0.5]", Gain=2, SampleTime=0.5), response([2, -2], [1, -0.5, 0])),
    "compatible": (
        B(
            "DiscreteIntegrator",
            "u",
            SampleTime=0.5,
            IntegratorMethod=BACKWARD,
            InitialConditionSetting="Compatibility",
        ),
        np.cumsum(U) / 2,
    ),
    "changed": (B(f"{LOGIC}/Detect\nChange", "pulses"), np.diff(PULSES, prepend=0) != 0),
    "fell": (B(f"{LOGIC}/Detect Fall\nNonpositive", "pulses", vinit=1), np.diff(PULSES, prepend=0) < 0),
    "system": (B("DiscreteStateSpace", "u", A=0.5, D=0, SampleTime=0.5), response([1], [1, -0.5])),
    "lag": (B("simulink/Discrete/Transfer Fcn\nFirst Order", "hold", PoleZ=0.75), response([0.25, 0], [1, -0.75])),
    "relay": (B("Relay", "seconds", OnSwitchValue=2, OffSwitchValue=1), T >= 2),
    "pid_forward": (sampled_pid(), 2 * U + response([1.5], [1, -1]) + response([0.5, -0.5], [1, -0.5])),
    "pid_backward": (
        sampled_pid(IntegratorMethod="Backward Euler", FilterMethod="Backward Euler"),
        2 * U + response([1.5, 0], [1, -1]) + response([0.5, -0.5], [1.5, -1]),
    ),
    "pid_ideal": (
        sampled_pid(Form="Ideal", IntegratorMethod="Trapezoidal", UseFilter="off"),
        2 * (U + response([0.75, 0.75], [1, -1]) + response([1, -1], [1, 0])),
    ),
    "pid_clamped": (
        pid(
            "u",
            TimeDomain="Discrete-time",
            SampleTime=0.5,
            Controller="I",
            I=2,
            LimitOutput="on",
            LowerSaturationLimit=-1,
            AntiWindupMode="clamping",
        ),
        [0, -1, -1, -1, -1, -1, -0.75, 0.5, 2.25],
    ),
    "stair": (B("simulink/Sources/Repeating\nSequence\nStair"), [3, 1, 4, 2, 1, 3, 1, 4, 2]),
    "after_stair": (B("UnitDelay", "stair", SampleTime=0.5), [0, 3, 1, 4, 2, 1, 3, 1, 4]),
}

AFTER = np.maximum(T - 1, 0)
CONTINUOUS = {
    "slewed": (B("RateLimiter", "twice", SampleTimeMode="inherited"), -3.5 + T),
    "play": (B("Backlash", "time", BacklashWidth=2), AFTER),
    "old_pid": (
        B("simulink_extras/Additional\nLinear/PID Controller", "time", SourceType="PID Controller", P=2, I=3, D=0.5),
        2 * T + 1.5 * T**2 + 0.5 * (T > 0),
    ),
    "integral": (B("Integrator", "v", InitialCondition=1), 1 + (V + V[0]) / 2 * T[:, None]),
    "limited": (
        B("Integrator", "one", LimitOutput="on", UpperSaturationLimit=2.2, ShowSaturationPort="on"),
        np.minimum(T, 2.2),
    ),
    "at_limit": (B("Abs", "limited:2"), T > 2.2),
    "wave": (B("Sin", Frequency="pi/1.3"), np.sin(np.pi / 1.3 * T)),
    "falling": (B("Integrator", "one", "wave", ExternalReset="falling"), np.where(T < 1.3, T, (T - 1.3) % 2.6)),
    "late_wave": (B("Sin", Frequency="pi/1.3", Phase="pi/2"), np.cos(np.pi / 1.3 * T)),
    "either": (B("Integrator", "one", "late_wave", ExternalReset="either"), np.where(T < 0.65, T, (T - 0.65) % 1.3)),
    "level": (B("Integrator", "one", "pulses", ExternalReset="level"), [0, 0, 0, 0, 0.5, 0, 0, 0, 0.5]),
    "given": (
        B("Integrator", "one", "u", "twice", ExternalReset="rising", InitialConditionSource="external"),
        np.where(U < 0, T - 3.5, U),
    ),
    "wrapping": (B("Integrator", "one", WrapState="on"), (T + np.pi) % (2 * np.pi) - np.pi),
    "double_pole": (B("TransferFcn", "one"), 1 - np.exp(-T) * (1 + T)),
    "rows": (
        B("TransferFcn", "one", Numerator="[0 1; 1 0]", Denominator="[1 1]"),
        np.stack([1 - np.exp(-T), np.exp(-T)], 1),
    ),
    "poles": (B("ZeroPole", "one", Zeros="[]", Poles="[-1 -1]", Gain=2), 2 - 2 * np.exp(-T) * (1 + T)),
    "spring": (B("StateSpace", None, A="[0 1; -1 0]", B="[0 1]'", C="[1 0]", D=0, X0="[1 0]"), np.cos(T)),
    "delayed": (B("TransportDelay", "time", InitialOutput=5), np.where(T < 1, 5, AFTER)),
    "slope": (B("Derivative", "double_pole"), T * np.exp(-T)),
    "controller": (pid("one", P=2, I=3, D=0.5, N=4), 2 + 3 * T + 2 * np.exp(-4 * T)),
    "unwound": (
        pid("u", Controller="P", P=2, LimitOutput="on", UpperSaturationLimit=1, AntiWindupMode="back-calculation"),
        np.minimum(2 * U, 1),
    ),
    "kick": (B("Step"), T >= 1),
    "reached": (B("Relay", "kick", OnSwitchValue=1, OffSwitchValue=0), T >= 1),
    "hysteresis": (B("Relay", "wave", OnSwitchValue=0.5, OffSwitchValue=-0.5), [0, 1, 1, 1, 0, 0, 1, 1, 1]),
}


def inside(*blocks, port, **outport):
    chain = {f"b{k}": B(kind, f"b{k - 1}" if k else "in", **parameters) for k, (kind, parameters) in enumerate(blocks)}
    return {
        "in": B("Inport"),
        **chain,
        "control": port,
        "out": B("Outport", [*chain, "in"][-2 if chain else 0], **outport),
    }


def counter(kind):
    return {
        "control": B("TriggerPort", TriggerType=kind),
        "one": B("Constant"),
        "last": B("UnitDelay", "count", SampleTime=-1),
        "count": B("Sum", "one", "last"),
        "out": B("Outport", "count"),
    }


SUBSYSTEMS = {
    "hold": (B("ZeroOrderHold", "u", SampleTime=0.5), U),
    "triggered": (
        B("SubSystem", "u", trigger="pulses", blocks=inside(port=B("TriggerPort"), InitialOutput=9)),
        [9, *[U[1]] * 4, *[U[5]] * 4],
    ),
    "signs": (
        B("simulink/Sources/Repeating\nSequence\nStair", OutValues="[-1 0 1 -1 0 0 1 0 0]", tsamp=0.5),
        [-1, 0, 1, -1, 0, 0, 1, 0, 0],
    ),
    "rises": (B("SubSystem", trigger="signs", blocks=counter("rising")), [0, 1, 1, 1, 2, 2, 3, 3, 3]),
    "edges": (B("SubSystem", trigger="signs", blocks=counter("either")), [0, 1, 1, 2, 3, 3, 4, 5, 5]),
    "down": (B("Step", Time=1.2, After=-1), -1 * (T > 1.2)),
    "falls_from_rest": (B("SubSystem", trigger="down", blocks=counter("falling")), T > 1.2),
    "wave": (B("Sin", Frequency="pi/0.8", Phase=1), np.sin(np.pi / 0.8 * T + 1)),
    "crossings": (B("SubSystem", trigger="wave", blocks=counter("either")), (T / 0.8 + 1 / np.pi) // 1),
    "ramp_crossings": (B("SubSystem", trigger="u", blocks=counter("rising")), U > 0),
    "enabled": (
        B("SubSystem", "hold", enable="pulses", blocks=inside(port=B("EnablePort"))),
        [0, U[1], *[U[2]] * 3, U[5], *[U[6]] * 3],
    ),
    "paused": (
        B("SubSystem", "one", enable="pulses", blocks=inside(("Integrator", {}), port=B("EnablePort"))),
        [0, 0, 0.5, 1, 1, 1, 1.5, 2, 2],
    ),
    "restarted": (
        B(
            "SubSystem",
            "one",
            enable="pulses",
            blocks=inside(
                ("Integrator", {}),
                port=B("EnablePort", StatesWhenEnabling="reset"),
                OutputWhenDisabled="reset",
                InitialOutput=-1,
            ),
        ),
        [-1, 0, 0.5, -1, -1, 0, 0.5, -1, -1],
    ),
    "atomic": (
        B(
            "SubSystem",
            "time",
            TreatAsAtomicUnit="on",
            SystemSampleTime=1,
            blocks=inside(("UnitDelay", {"SampleTime": -1}), port=B("Terminator")),
        ),
        np.maximum(T // 1 - 1, 0),
    ),
    "masked": (
        B(
            "SubSystem",
            "u",
            mask={"k": "1 + 2"},
            initialization="g = k^2;",
            blocks=inside(("Gain", {"Gain": "g"}), port=B("Goto", "in", GotoTag="far", TagVisibility="global")),
        ),
        9 * U,
    ),
    "from_inside": (B("From", GotoTag="far"), U),
    "from_sibling": (B("SubSystem", blocks={"from": B("From", GotoTag="far"), "out": B("Outport", "from")}), U),
    "inner_bus": (B("BusCreator", "u=speed", "v", Inputs=2), np.c_[U, V]),
    "bus": (B("BusCreator", "time=clock", "inner_bus=motor", Inputs="'clock','motor'"), np.c_[T, U, V]),
    "from_bus": (
        B("SubSystem", "bus", blocks=inside(("BusSelector", {"OutputSignals": "motor.signal2"}), port=B("Terminator"))),
        V,
    ),
    "coded": (
        function(
            """function [y, z] = f(v, k)  %#codegen
            table = [10 20 30];
            y = zeros(2, 1);
            for i = 1:numel(y)
                y(i) = half(v(i))^2;
            end
            if v(1) > 1 && k, z = 1;
            elseif v(3) >= 1 && v(3) < 2.2
                z = table(floor(2*v(3)) - 1);
            else
                root = sqrt(-v(1));
                z = -1;
                if v(1) < 0, y(2) = root; end
            end
            end
            function y = half(x)
            y = x/2;
            end""",
            {"v": "v", "k": "one"},
            ["y", "z"],
        ),
        np.c_[U**2 / 4, np.where(T < 1, abs(U) ** 0.5, U**2)],
    ),
    "flag": (function("function y = f(u)\nif u > 0, y = true; else, y = false; end", {"u": "u"}, ["y"]), U > 0),
    "on_flag": (B("Switch", "u", "flag", "one"), np.where(U > 0, U, 1)),
    "second_result": (B("Gain", "coded:2"), [-1, -1, 10, 20, 30, -1, 1, 1, 1]),
}
GROUPS = {"static": STATIC, "sampled": SAMPLED, "continuous": CONTINUOUS, "subsystems": SUBSYSTEMS}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    found = {}

    def of(group):
        if group not in found:
            found[group] = run(tmp_path_factory.mktemp(group), SHARED, GROUPS[group])
        return found[group]

    return of


@pytest.mark.parametrize("group", GROUPS)
def test_blocks_follow_their_equations(results, group):
    for name, (_, expected) in GROUPS[group].items():
        # The derivative's filter lags by 4e-5, and the solver's tolerance is 1e-6.
        tolerance = 1e-4 if group == "continuous" else 1e-9
        found = results(group)[f"y_{name}"]
        assert found.shape == np.shape(expected), name
        assert np.allclose(found, expected, atol=tolerance, rtol=0), f"{name}: {found}"


def test_fixed_steps_set_the_solver_the_memory_and_the_derivative(tmp_path):
    h = 0.5
    cases = {
        "decay": (B("Integrator", "minus", InitialCondition=1), (1 - h + h**2 / 2 - h**3 / 6) ** K),
        "memory": (B("Memory", "u", InitialCondition=4), shifted(U, [4])),
        "slope": (B("Derivative", "square"), np.r_[0, np.diff(T**2) / h]),
        "slewed": (B("RateLimiter", "twice"), -3.5 + T),
    }
    shared = SHARED | {"minus": B("UnaryMinus", "decay"), "square": B("Math", "time", Operator="square")}
    result = run(tmp_path, shared, cases, SolverName="FixedStepAuto")
    for name, (_, expected) in cases.items():
        assert np.allclose(result[f"y_{name}"], expected, atol=1e-9), name


def test_a_sample_sees_what_a_sampled_trigger_enable_or_reset_does_at_its_instant(tmp_path):
    causes = {
        "triggered": (
            B("SubSystem", "u", trigger="pulses", blocks=inside(port=B("TriggerPort"), InitialOutput=9)),
            [9, *[U[1]] * 4, *[U[5]] * 4],
        ),
        "enabled": (
            B("SubSystem", "u", enable="pulses", blocks=inside(port=B("EnablePort"), InitialOutput=9)),
            [9, U[1], U[2], *[U[3]] * 2, U[5], U[6], *[U[7]] * 2],
        ),
        "reset": (B("Integrator", "one", "pulses", ExternalReset="rising"), np.r_[0, K[:8] % 4 / 2]),
        "reset_pid": (pid("one", "pulses", Controller="I", ExternalReset="rising"), np.r_[0, K[:8] % 4 / 2]),
    }
    samples = {f"{name}_sample": (B("ZeroOrderHold", name, SampleTime=0.5), y) for name, (_, y) in causes.items()}
    result = run(tmp_path, SHARED, causes | samples)
    for name, (_, expected) in (causes | samples).items():
        assert np.allclose(result[f"y_{name}"], expected, atol=1e-9), name


def test_without_booleans_a_switch_compares_a_truth_value_with_its_threshold(tmp_path):
    blocks = SHARED | {"test": B("RelationalOperator", "u", "one"), "y": B("Switch", "time", "test", "one")}
    for has_booleans, expected in ("on", 1), ("off", 0.5):
        model = wl.load(write(tmp_path, blocks, "old.mdl", BooleanDataType=has_booleans))
        assert model.run(t_end=0.5).final["y"] == expected


def test_a_default_that_is_not_known_is_refused(tmp_path):
    blocks = SHARED | {"a": B("DiscreteFilter", "u", SampleTime=1), "b": B("DiscreteTransferFcn", "pulses")}
    with pytest.raises(wl.DiagramError, match=r"(?s)'a': the file leaves Denominator.*'b': the file leaves SampleTime"):
        wl.load(write(tmp_path, blocks))


def test_a_dashboard_is_left_out(tmp_path):
    with pytest.warns(wireloom_simulink.ConversionWarning, match="dashboard"):
        assert "knob" not in wl.load(write(tmp_path, SHARED | {"knob": B("KnobBlock")}))


def test_a_ball_bounces_through_the_state_port_and_stops(tmp_path):
    blocks = {
        "gravity": B("Constant", Value=-10),
        "first": B("InitialCondition", "rebound", Value=10),
        "rebound": B("Gain", "speed:state", Gain=-0.5),
        "on_floor": B("simulink/Logic and Bit\nOperations/Compare\nTo Zero", "height"),
        "speed": B(
            "Integrator", "gravity", "on_floor", "first", ExternalReset="rising", InitialConditionSource="external"
        ),
        "height": B("Integrator", "speed", InitialCondition=15, LimitOutput="on", LowerSaturationLimit=0),
        "time": B("Clock"),
        "late": B(COMPARE, "time", relop=">=", const=4),
        "stop": B("Stop", "late"),
    }
    result = wl.load(write(tmp_path, blocks)).run()
    # It lands at t = 3 with a speed of 20, and a second later is at the top again.
    assert (result.t_final, result.final["height"]) == pytest.approx((4, 5))


def test_a_vector_loop_finds_its_size_from_a_matrix(tmp_path):
    blocks = {
        "parts": B("Demux", "x", Outputs=2),
        "x": B("Integrator", "slope", InitialCondition=1),
        "slope": B("Gain", "x", Gain="[-1 0; 0 -2]", Multiplication="Matrix(K*u)"),
        "y": B("Outport", "parts:2"),
    }
    assert wl.load(write(tmp_path, blocks, StopTime=1)).run().final["y"] == pytest.approx(np.exp(-2), rel=1e-5)


def test_random_blocks_keep_their_variance_and_are_noted_once(tmp_path):
    blocks = {
        "normal": B("RandomNumber", Mean=1, Variance=4, SampleTime=0.001),
        "white": B("simulink/Sources/Band-Limited\nWhite Noise", Cov=0.009, Ts=0.001),
        "even": B("UniformRandomNumber", SampleTime=0.001),
    }
    with pytest.warns(wireloom_simulink.ConversionWarning, match="cannot be matched") as warned:
        result = wl.load(write(tmp_path, blocks)).run(seed=1)
    assert len(warned) == 1
    # With 10,000 draws, a variance has a standard error of 1.4%.
    assert [result[name].var() for name in blocks] == pytest.approx([4, 9, 1 / 3], rel=0.06)
