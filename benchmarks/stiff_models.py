"""Stiff models from the literature, as text that Wireloom and SBML can both read."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    """`states` has each state's first value and the formula of its slope."""

    states: dict[str, tuple[float, str]]
    t_end: float


def mass_action(reactions: list[tuple[str, str, float]], first: dict[str, float], t_end: float) -> Model:
    """Return the equations of reactions, each given as its reactants, its products and its rate constant."""
    terms = defaultdict(list)
    for reactants, products, constant in reactions:
        rate = "*".join([repr(constant), *reactants.split()])
        for sign, side in ("-", reactants), ("+", products):
            for species in side.split():
                terms[species].append(f"{sign} {rate}")
    return Model({name: (first.get(name, 0.0), " ".join(["0", *own])) for name, own in terms.items()}, t_end)


def air_pollution() -> Model:
    """Verwer (1994): 25 reactions of 20 species."""
    reactions = [
        ("y1", "y2 y3", 0.35),
        ("y2 y4", "y1", 26.6),
        ("y5 y2", "y1 y6", 12300.0),
        ("y7", "y5 y5 y8", 8.6e-4),
        ("y7", "y8", 8.2e-4),
        ("y7 y6", "y5 y8", 15000.0),
        ("y9", "y5 y8 y10", 1.3e-4),
        ("y9 y6", "y11", 24000.0),
        ("y11 y2", "y1 y10 y12", 16500.0),
        ("y11 y1", "y13", 9000.0),
        ("y13", "y11 y1", 0.022),
        ("y10 y2", "y14 y1", 12000.0),
        ("y14", "y7 y5", 1.88),
        ("y1 y6", "y15", 16300.0),
        ("y3", "y4", 4.8e6),
        ("y4", "y16", 3.5e-4),
        ("y4", "y3", 0.0175),
        ("y16", "y6 y6", 1e8),
        ("y16", "y3", 4.44e11),
        ("y17 y6", "y18 y5", 1240.0),
        ("y19", "y2", 2.1),
        ("y19", "y1 y3", 5.78),
        ("y1 y4", "y19", 0.0474),
        ("y19 y1", "y20", 1780.0),
        ("y20", "y19 y1", 3.12),
    ]
    return mass_action(reactions, {"y2": 0.2, "y4": 0.04, "y7": 0.1, "y8": 0.3, "y9": 0.01, "y17": 0.007}, 60)


def kinase_cascade() -> Model:
    """After Huang and Ferrell (1996): ten enzyme reactions of 22 species."""
    steps = [("e1", "kkk", "kkkp"), ("e2", "kkkp", "kkk")]
    for kinase, phosphatase, target in ("kkkp", "p1", "kk"), ("kkpp", "p2", "k"):
        for less, more in (target, f"{target}p"), (f"{target}p", f"{target}pp"):
            steps += [(kinase, less, more), (phosphatase, more, less)]
    reactions = []
    for enzyme, before, after in steps:
        free, bound = f"{enzyme} {before}", f"{enzyme}_{before}"
        reactions += [(free, bound, 1000.0), (bound, free, 150.0), (bound, f"{enzyme} {after}", 150.0)]
    first = {"e1": 3e-5, "e2": 3e-4, "kkk": 3e-3, "kk": 1.2, "k": 1.2, "p1": 3e-4, "p2": 0.12}
    return mass_action(reactions, first, 150)


def coagulation(sizes: int = 60) -> Model:
    """Smoluchowski's equations with fast break-up into halves. The Jacobian is nearly dense."""
    pairs = [(i, j) for i in range(1, sizes) for j in range(i, sizes - i + 1)]
    reactions = [(f"c{i} c{j}", f"c{i + j}", float(i + j)) for i, j in pairs]
    reactions += [(f"c{i}", f"c{i // 2} c{i - i // 2}", 1e-3 * i**4) for i in range(2, sizes + 1)]
    return mass_action(reactions, {"c1": 1.0}, 20)


def cluster_growth(sizes: int = 300) -> Model:
    """Becker and Döring (1935): a chain of clusters, all of which exchange single molecules."""
    reactions = []
    for i in range(1, sizes):
        evaporation = float(np.exp(i ** (2 / 3) - (i - 1) ** (2 / 3)))
        reactions += [(f"c1 c{i}", f"c{i + 1}", 1.0), (f"c{i + 1}", f"c1 c{i}", evaporation)]
    return mass_action(reactions, {"c1": 7.5}, 1e5)


def charge_pump(stages: int = 6) -> Model:
    """A charge pump after Dickson (1976): Shockley diodes in series, with every other node driven by a sine."""
    nodes = 2 * stages

    def diode(k: int) -> str:
        before = f"v{k - 1}" if k else "0"
        return f"1e-9*(exp(({before} - v{k})/0.05) - 1)"

    states = {}
    for k in range(nodes):
        drive = " + 2*6.283185307179586*50*cos(6.283185307179586*50*t)" if k % 2 == 0 else ""
        leaving = diode(k + 1) if k + 1 < nodes else f"v{k}/1e5"
        states[f"v{k}"] = 0.0, f"({diode(k)} - {leaving})/1e-6{drive}"
    return Model(states, 0.2)


def inverter_chain(length: int = 100) -> Model:
    """Bartel and Günther (2002): a pulse runs through MOS inverters."""

    def positive_square(text: str) -> str:
        return f"0.25*({text} + abs({text}))**2"

    states = {}
    for k in range(length):
        gate = f"w{k - 1}" if k else "2.5*(tanh(t - 7.5) - tanh(2*(t - 16)))"
        current = f"{positive_square(f'({gate} - 1)')} - {positive_square(f'({gate} - w{k} - 1)')}"
        states[f"w{k}"] = (6.247e-3 if k % 2 else 5.0), f"5 - w{k} - 100*({current})"
    return Model(states, 50)


def power_grid(side: int = 30) -> Model:
    """A mesh of resistors and unequal capacitors, fed at one corner and clamped by a diode at each node."""
    states = {}
    for i, j in np.ndindex(side, side):
        near = [(i + a, j + b) for a, b in ((1, 0), (-1, 0), (0, 1), (0, -1)) if 0 <= i + a < side > j + b >= 0]
        own = f"v{i}_{j}"
        current = " + ".join(f"v{a}_{b}" for a, b in near) + f" - {len(near)}*{own} - 1e-5*(exp(10*{own}) - 1)"
        current += f" + 1 - cos(0.02*t) - {own}" if i == j == 0 else ""
        states[own] = 0.0, f"({current})*{10.0 ** ((3 * i + 7 * j) % 4)!r}"
    return Model(states, 1000)


def brusselator_line(cells: int = 250) -> Model:
    """Hairer and Wanner's BRUSS: reaction and diffusion along a line."""
    spread = (cells + 1) ** 2 / 50
    states = {}
    for k in range(1, cells + 1):
        for name, edge, first, reaction in (
            ("u", 1, 1 + np.sin(2 * np.pi * k / (cells + 1)), f"1 + u{k}*u{k}*v{k} - 4*u{k}"),
            ("v", 3, 3.0, f"3*u{k} - u{k}*u{k}*v{k}"),
        ):
            left, right = (f"{name}{at}" if 1 <= at <= cells else edge for at in (k - 1, k + 1))
            states[f"{name}{k}"] = float(first), f"{reaction} + {spread!r}*({left} - 2*{name}{k} + {right})"
    return Model(states, 10)


def brusselator_plane(side: int = 20) -> Model:
    """Hairer and Wanner's BRUSS-2D on a torus, without its source."""
    states = {}
    for i, j in np.ndindex(side, side):
        x, y, u, v = i / side, j / side, f"u{i}_{j}", f"v{i}_{j}"
        for name, first, reaction in (
            ("u", 22 * y * (1 - y) ** 1.5, f"1 + {u}*{u}*{v} - 4.4*{u}"),
            ("v", 27 * x * (1 - x) ** 1.5, f"3.4*{u} - {u}*{u}*{v}"),
        ):
            near = " + ".join(f"{name}{(i + a) % side}_{(j + b) % side}" for a, b in ((1, 0), (-1, 0), (0, 1), (0, -1)))
            states[f"{name}{i}_{j}"] = first, f"{reaction} + {0.1 * side**2!r}*({near} - 4*{name}{i}_{j})"
    return Model(states, 11.5)


def allen_cahn(cells: int = 50) -> Model:
    """Allen and Cahn's equation as in Trefethen's Spectral Methods in MATLAB, by finite differences."""
    spread = 0.01 * ((cells + 1) / 2) ** 2
    states = {}
    for k in range(1, cells + 1):
        x = 2 * k / (cells + 1) - 1
        left, right = f"u{k - 1}" if k > 1 else "-1", f"u{k + 1}" if k < cells else "1"
        slope = f"u{k} - u{k}*u{k}*u{k} + {spread!r}*({left} - 2*u{k} + {right})"
        states[f"u{k}"] = float(0.53 * x + 0.47 * np.sin(-1.5 * np.pi * x)), slope
    return Model(states, 100)


def ring_modulator() -> Model:
    """Horneber (1976): four diodes mix a signal with a carrier. Stray capacitances ring at some megahertz."""
    carrier = "2*sin(62831.853071795864*t)"
    across = "y3 - y5 - y7 -", "y6 - y4 - y7 -", "y4 + y5 + y7 +", "y7 - y3 - y6 +"
    q1, q2, q3, q4 = (f"40.67286402e-9*(exp(17.7493332*({each} {carrier})) - 1)" for each in across)
    slopes = [
        "(y8 - 0.5*y10 + 0.5*y11 + y14 - y1/25000)/1.6e-8",
        "(y9 - 0.5*y12 + 0.5*y13 + y15 - y2/25000)/1.6e-8",
        f"(y10 - {q1} + {q4})/2e-12",
        f"({q2} - y11 - {q3})/2e-12",
        f"(y12 + {q1} - {q3})/2e-12",
        f"({q4} - y13 - {q2})/2e-12",
        f"({q1} + {q2} - {q3} - {q4} - y7/50)/1e-8",
        "0 - y1/4.45",
        "0 - y2/4.45",
        "(0.5*y1 - y3 - 17.3*y10)/5e-4",
        "(y4 - 0.5*y1 - 17.3*y11)/5e-4",
        "(0.5*y2 - y5 - 17.3*y12)/5e-4",
        "(y6 - 0.5*y2 - 17.3*y13)/5e-4",
        "(0.5*sin(6283.1853071795864*t) - y1 - 86.3*y14)/2e-3",
        "(0 - y2 - 636.3*y15)/2e-3",
    ]
    return Model({f"y{k}": (0.0, slope) for k, slope in enumerate(slopes, 1)}, 2e-4)


def nerve_ring(cells: int = 32) -> Model:
    """Hairer and Wanner's CUSP: Zeeman's nerve impulse and Van der Pol's oscillator, with diffusion round a ring."""
    states = {}
    for k in range(cells):
        y, a, b, angle = f"y{k}", f"a{k}", f"b{k}", 2 * np.pi * (k + 1) / cells
        u = f"({y} - 0.7)*({y} - 1.3)"
        v = f"{u}/({u} + 0.1)"
        for name, first, reaction in (
            ("y", 0.0, f"0 - 1e4*({y}*{y}*{y} + {a}*{y} + {b})"),
            ("a", -2 * np.cos(angle), f"{b} + 0.07*{v}"),
            ("b", 2 * np.sin(angle), f"(1 - {a}*{a})*{b} - {a} - 0.4*{y} + 0.035*{v}"),
        ):
            spread = f"{cells**2 / 144!r}*({name}{(k - 1) % cells} - 2*{name}{k} + {name}{(k + 1) % cells})"
            states[f"{name}{k}"] = float(first), f"{reaction} + {spread}"
    return Model(states, 1.1)


def antibody_front(cells: int = 200) -> Model:
    """The medical Akzo Nobel problem, until its supply ends: antibodies soak into a tumour, and bind there."""
    states = {}
    for k in range(1, cells + 1):
        left, right, depth = f"u{k - 1}" if k > 1 else "2", f"u{min(k + 1, cells)}", 1 - k / cells
        drift = f"{depth**3 * cells / 16!r}*({left} - {right})"
        spread = f"{depth**4 * cells**2 / 16!r}*({left} - 2*u{k} + {right})"
        states[f"u{k}"] = 0.0, f"{drift} + {spread} - 100*u{k}*v{k}"
        states[f"v{k}"] = 1.0, f"0 - 100*u{k}*v{k}"
    return Model(states, 5)


def squid_axon(cells: int = 100) -> Model:
    """Hodgkin and Huxley (1952): action potentials run along 5 cm of an axon, fed at one end. Times are in ms."""
    coupling = 1000 * 0.0238 / (2 * 35.4) * (cells / 5) ** 2
    states = {}
    for k in range(cells):
        v, m, h, n = (f"{name}{k}" for name in "vmhn")
        ionic = f"120*{m}**3*{h}*({v} - 115) + 36*{n}**4*({v} + 12) + 0.3*({v} - 10.613)"
        axial = f"{coupling!r}*(v{max(k - 1, 0)} - 2*{v} + v{min(k + 1, cells - 1)})"
        states[v] = 0.0, f"{axial} - ({ionic})" + (f" + {4.0 * cells}" if k == 0 else "")
        for gate, first, opening, closing in (
            (m, 0.0529, f"0.1*(25 - {v})/(exp((25 - {v})/10) - 1)", f"4*exp(0 - {v}/18)"),
            (h, 0.5961, f"0.07*exp(0 - {v}/20)", f"1/(exp((30 - {v})/10) + 1)"),
            (n, 0.3177, f"0.01*(10 - {v})/(exp((10 - {v})/10) - 1)", f"0.125*exp(0 - {v}/80)"),
        ):
            states[gate] = first, f"{opening}*(1 - {gate}) - {closing}*{gate}"
    return Model(states, 30)


def ozone_layer(side: int = 10) -> Model:
    """After Byrne and Hindmarsh (1987): oxygen atoms and ozone drift and diffuse in a slice of the sky, for one day."""
    spacing = 20 / (side - 1)
    sun = "(1e-3 + (sin(7.27220521664304e-5*t) + abs(sin(7.27220521664304e-5*t)))/2)"
    states = {}
    for i, j in np.ndindex(side, side):
        x, z = 0.1 * (i * spacing - 10), 0.1 * (j * spacing - 10)
        profile = (1 - x**2 + x**4 / 2) * (1 - z**2 + z**4 / 2)
        atoms, ozone = f"a{i}_{j}", f"o{i}_{j}"
        shared = f"6.031*{atoms} - exp(0 - 7.601/{sun})*{ozone}"
        for name, first, reaction in (
            ("a", 1e6, f"7.4e16*exp(0 - 22.62/{sun}) - ({shared})"),
            ("o", 1e12, shared),
        ):
            own = f"{name}{i}_{j}"
            left, right = (f"{name}{side - 1 - abs(side - 1 - abs(at))}_{j}" for at in (i - 1, i + 1))
            below, above = (f"{name}{i}_{side - 1 - abs(side - 1 - abs(at))}" for at in (j - 1, j + 1))
            down, up = (float(1e-8 * np.exp((30 + (j + half) * spacing) / 5) / spacing**2) for half in (-0.5, 0.5))
            sideways = f"{4e-6 / spacing**2!r}*({left} - 2*{own} + {right}) + {5e-4 / spacing!r}*({right} - {left})"
            vertical = f"{up!r}*({above} - {own}) - {down!r}*({own} - {below})"
            states[own] = first * profile, f"{reaction} - 4.66e-16*{atoms}*{ozone} + {sideways} + {vertical}"
    return Model(states, 86400)


def distillation(stages: int = 41) -> Model:
    """After Skogestad's column A: compositions and liquid holdups of a binary column, from a start at the feed's."""
    boilup, reflux, feed = 3.20629, 2.70629, stages // 2
    liquid = ["(0.5 + 10*(m0 - 0.5))"]
    liquid += [f"({reflux + (k <= feed)!r} + (m{k} - 0.5)/0.063)" for k in range(1, stages - 1)] + [repr(reflux)]
    vapour = [f"1.5*x{k}/(1 + 0.5*x{k})" for k in range(stages)]
    states = {}
    for k in range(stages):
        is_top = k == stages - 1
        flows = [f"0 - {liquid[k]}", f"{boilup} - (0.5 + 10*(m{k} - 0.5))" if is_top else liquid[k + 1]]
        light = [] if is_top else [f"{liquid[k + 1]}*(x{k + 1} - x{k}) - {boilup}*({vapour[k]} - x{k})"]
        light += [f"{boilup}*({vapour[k - 1]} - x{k})"] if k else []
        flows += [f"(0 - {boilup})"] * (k == 0) + ["1.1"] * (k == feed)
        light += [f"1.1*(0.5 - x{k})"] * (k == feed)
        states[f"m{k}"] = 0.5, " + ".join(flows)
        states[f"x{k}"] = 0.5, f"({' + '.join(light)})/m{k}"
    return Model(states, 2000)


def flame_front(cells: int = 128) -> Model:
    """Kuramoto and Sivashinsky's equation on a ring, as in Kassam and Trefethen (2005), by finite differences."""
    spacing = 32 * np.pi / cells
    states = {}
    for k in range(cells):
        a, b, c, d, e = (f"u{(k + shift) % cells}" for shift in range(-2, 3))
        second, fourth = f"({b} - 2*{c} + {d})", f"({a} - 4*{b} + 6*{c} - 4*{d} + {e})"
        x = (k + 0.5) * spacing / 16
        slope = f"({b}*{b} - {d}*{d})/{4 * spacing!r} - {second}/{spacing**2!r} - {fourth}/{spacing**4!r}"
        states[c] = float(np.cos(x) * (1 + np.sin(x))), slope
    return Model(states, 30)


MODELS = [
    air_pollution,
    kinase_cascade,
    coagulation,
    cluster_growth,
    charge_pump,
    inverter_chain,
    power_grid,
    allen_cahn,
    brusselator_line,
    brusselator_plane,
    ring_modulator,
    nerve_ring,
    antibody_front,
    squid_axon,
    ozone_layer,
    distillation,
    flame_front,
]
