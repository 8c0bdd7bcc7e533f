"""The workloads as Wireloom diagrams, which define them for the other tools."""

import numpy as np
import problems as p

import wireloom as wl
import wireloom_blocks as b


def rerun(d, figures, **settings):
    model = d.compile(seed=1, **settings)
    return lambda: figures(model.run())


def servo():
    """A stiffening spring follows a sine under a sampled, limited PID controller."""
    d = wl.Diagram()
    d.add("error", b.Expression(formula="sin(t/2) - x", period=p.SERVO_PERIOD))
    d.add("area", b.Accumulator(gain=p.SERVO_PERIOD), inputs=["error"])
    d.add("force", b.Saturation(low=-2, high=2, period=p.SERVO_PERIOD), inputs=["4*error + 2*area - 1.5*v"])
    d.add("v", b.Integrator(), inputs=["force - 0.5*v - x - 0.2*x**3"])
    d.add("x", b.Integrator(), inputs=["v"])
    return rerun(d, lambda result: [result["x"][-1]], t_end=p.SERVO_END, dt=p.SERVO_DT, record=["x"], record_every=0.1)


def oscillators(spring):
    """Forced oscillators under noise that is held over each step."""
    d = wl.Diagram()
    d.add("noise", b.GaussianNoise(std=2, period=p.OSCILLATOR_DT))
    d.add("v", b.Integrator(), inputs=[f"{spring} - 0.3*v + 0.5*cos(1.2*t) + noise"])
    d.add("x", b.Integrator(initial=1), inputs=["v"])
    d.add("spread", b.EnsembleStatistics(), inputs=["x"])
    d.settings.update(t_end=p.OSCILLATOR_END, dt=p.OSCILLATOR_DT, record_every=p.STEPS_IN_A_ROW * p.OSCILLATOR_DT)
    return rerun(d, lambda result: [np.mean(result.final["x"] ** 2)], replicas=p.OSCILLATORS)


def duffing():
    return oscillators("x - x**3")


def pendulum():
    return oscillators("-sin(x)")


def lorenz():
    d = wl.Diagram(parameters={"rho": {"values": p.RAYLEIGH_NUMBERS}})
    d.add("x", b.Integrator(initial=1), inputs=["10*(y - x)"])
    d.add("y", b.Integrator(), inputs=["x*(rho - z) - y"])
    d.add("z", b.Integrator(), inputs=["x*y - 8/3*z"])
    d.settings.update(t_end=1, solver="rk45", rtol=p.LORENZ_TOLERANCE, atol=p.LORENZ_TOLERANCE)
    return rerun(d, lambda result: [result.final["z"].mean()])


def robertson():
    d = wl.Diagram(parameters={"rate": {"values": p.ROBERTSON_RATES}})
    d.add("a", b.Integrator(initial=1), inputs=["1e4*b*c - rate*a"])
    d.add("b", b.Integrator(), inputs=["rate*a - 1e4*b*c - 3e7*b**2"])
    d.add("c", b.Integrator(), inputs=["3e7*b**2"])
    d.settings.update(t_end=p.ROBERTSON_END, solver="stiff", rtol=1e-6, atol=1e-10)
    return rerun(d, lambda result: [result.final["a"].mean()])


def ball():
    d = wl.Diagram()
    d.add("speed", b.Integrator(), inputs={"u": -p.GRAVITY, "reset": "-height", "value": "-speed"})
    d.add("height", b.Integrator(initial=1), inputs=["speed"])
    d.settings.update(t_end=p.BALL_END, solver="rk45", rtol=1e-9, atol=1e-9)
    return rerun(d, lambda result: [result.final["height"]], record=[])


def queue():
    """Each customer in an M/M/1 queue heats a plant. The figure is a customer's mean time in the system."""
    d = wl.Diagram()
    d.add("door", b.Arrivals(interval={"exponential": 1.25}))
    d.add("desk", b.Station(service={"exponential": 1}), inputs=["door"])
    d.add("exit", b.Sink(), inputs=["desk"])
    d.add("heat", b.Integrator(), inputs=["desk.present - heat/2"])
    return rerun(d, lambda result: [result.final["exit.mean_time"]], t_end=p.QUEUE_END, record=[])


def line():
    """Parts pass four stations of two servers, and some start again. The figure is their mean time in the line."""
    d = wl.Diagram()
    d.add("parts", b.Arrivals(interval={"exponential": 1}))
    d.add("stage0", b.Merge(), inputs=["parts", "test.out1"])
    for i in range(4):
        d.add(f"stage{i + 1}", b.Station(servers=2, service={"exponential": p.LINE_SERVICE}), inputs=[f"stage{i}"])
    d.add("test", b.Router(chances=[1 - p.REWORK, p.REWORK]), inputs=["stage4"])
    d.add("exit", b.Sink(), inputs=["test.out0"])
    d.settings.update(t_end=p.LINE_END, replicas=p.LINE_REPLICAS)
    return rerun(d, lambda result: [result.final["exit.mean_time"].mean()])


def mlp():
    """A 64-32-10 network learns from one point at a time."""
    points, classes = p.labelled_points()
    first, second = p.layer_weights(64, 32, 10)
    d = wl.Diagram()
    d.add("example", b.Patterns(data=points, targets=classes))
    d.add("first", b.Layer(size=32, activation="tanh", weights=first), inputs=["example.x"])
    d.add("second", b.Layer(size=10, activation="softmax", weights=second), inputs=["first"])
    d.add("loss", b.CrossEntropy(), inputs=["second", "example.target"])
    d.add("trainer", b.Backprop(trains=["first", "second"], rate=p.LEARNING_RATE), inputs=["loss"])
    names = "first.weights", "second.weights"
    return rerun(d, lambda result: p.norms(result.final[name] for name in names), t_end=p.LEARNING_STEPS, record=[])


def policy():
    """The slopes of a pendulum's mean cost by all weights and biases of the 3-32-32-1 network that drives it."""
    d = wl.Diagram(parameters={"start": {"values": p.START_ANGLES}})
    d.add("layer0", b.SampleHold(period=p.POLICY_DT), inputs=["[sin(x), cos(x), v]"])
    for i, weights in enumerate(p.layer_weights(3, 32, 32, 1), 1):
        squashing = {"activation": "tanh"} if i < 3 else {}
        d.add(f"layer{i}", b.Layer(size=len(weights), weights=weights, **squashing), inputs=[f"layer{i - 1}"])
    d.add("v", b.Integrator(), inputs=["layer3[0] - 2*v - sin(x)"])
    d.add("x", b.Integrator(initial="start"), inputs=["v"])
    d.add("cost", b.Integrator(), inputs=["x**2 + 0.1*layer3[0]**2"])
    model = d.compile(t_end=p.POLICY_STEPS * p.POLICY_DT, dt=p.POLICY_DT)
    names = [f"layer{i}.{state}" for i in (1, 2, 3) for state in ("weights", "bias")]

    def run():
        found = wl.gradient(model, "cost", names)
        return [found.value, *p.norms(found.slopes[name] for name in names)]

    return run


def chain():
    """A sine passes through a thousand rate-limited lags, each of four scalar blocks."""
    d = wl.Diagram()
    d.add("x0", b.Sine())
    for i, gain in enumerate(p.STAGE_GAINS.tolist(), 1):
        d.add(f"error{i}", b.Sum(signs="+-"), inputs=[f"x{i - 1}", f"x{i}"])
        d.add(f"push{i}", b.Gain(gain=gain), inputs=[f"error{i}"])
        d.add(f"rate{i}", b.Function(name="tanh"), inputs=[f"push{i}"])
        d.add(f"x{i}", b.Integrator(), inputs=[f"rate{i}"])
    names = [f"x{i + 1}" for i in range(len(p.STAGE_GAINS))]
    d.settings.update(t_end=p.CHAIN_STEPS * p.CHAIN_DT, dt=p.CHAIN_DT, record=[])
    return rerun(d, lambda result: p.norms([[result.final[name] for name in names]]))
