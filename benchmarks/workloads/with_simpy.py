"""The queues in SimPy. The plant's heat is advanced by its closed form, and replicas are shared among processes."""

import math
import random
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

import problems as p
import simpy


def arrive(env, rng, mean_gap, visit):
    while True:
        yield env.timeout(rng.expovariate(1 / mean_gap))
        env.process(visit())


def queue():
    def run():
        env, rng, stays = simpy.Environment(), random.Random(1), []
        desk = simpy.Resource(env)
        present = heat = heated_until = 0

        def count(change):
            nonlocal present, heat, heated_until
            heat = 2 * present + (heat - 2 * present) * math.exp((heated_until - env.now) / 2)
            heated_until = env.now
            present += change

        def customer():
            arrival = env.now
            count(1)
            with desk.request() as turn:
                yield turn
                yield env.timeout(rng.expovariate(1))
            count(-1)
            stays.append(env.now - arrival)

        env.process(arrive(env, rng, 1.25, customer))
        env.run(p.QUEUE_END)
        return [fmean(stays)]

    return run


def mean_time_in_line(seed):
    env, rng, stays = simpy.Environment(), random.Random(seed), []
    stations = [simpy.Resource(env, 2) for _ in range(4)]

    def part():
        arrival, needs_work = env.now, True
        while needs_work:
            for station in stations:
                with station.request() as turn:
                    yield turn
                    yield env.timeout(rng.expovariate(1 / p.LINE_SERVICE))
            needs_work = rng.random() < p.REWORK
        stays.append(env.now - arrival)

    env.process(arrive(env, rng, 1, part))
    env.run(p.LINE_END)
    return fmean(stays)


def line():
    pool = ProcessPoolExecutor(p.CORES)
    return lambda: [fmean(pool.map(mean_time_in_line, range(p.LINE_REPLICAS)))]
