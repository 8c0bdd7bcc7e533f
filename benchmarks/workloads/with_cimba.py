"""The line in Cimba, with a process for each server. A part is the time at which it arrived."""

import cimba as cb
import numpy as np
import problems as p
from cimba import random
from problems import LINE_SERVICE, REWORK


class Line(cb.Model):
    first: cb.Store[float]
    second: cb.Store[float]
    third: cb.Store[float]
    fourth: cb.Store[float]
    total_time: float = 0.0
    finished: int = 0
    mean_time: cb.Output[float]

    @cb.process
    def parts(self):
        while True:
            cb.hold(random.exponential(1.0))
            self.first.put(cb.now())

    @cb.process(copies=2)
    def first_servers(self):
        while True:
            part = self.first.get()
            cb.hold(random.exponential(LINE_SERVICE))
            self.second.put(part)

    @cb.process(copies=2)
    def second_servers(self):
        while True:
            part = self.second.get()
            cb.hold(random.exponential(LINE_SERVICE))
            self.third.put(part)

    @cb.process(copies=2)
    def third_servers(self):
        while True:
            part = self.third.get()
            cb.hold(random.exponential(LINE_SERVICE))
            self.fourth.put(part)

    @cb.process(copies=2)
    def fourth_servers(self):
        while True:
            part = self.fourth.get()
            cb.hold(random.exponential(LINE_SERVICE))
            if random.uniform(0.0, 1.0) < REWORK:
                self.first.put(part)
            else:
                self.total_time += cb.now() - part
                self.finished += 1

    @cb.on_end
    def measure(self):
        self.mean_time = self.total_time / self.finished


def line():
    model = Line()
    experiment = cb.Experiment(model, replications=p.LINE_REPLICAS, window=cb.Window(duration=p.LINE_END), seed=1)
    return lambda: [np.mean(experiment.run(workers=p.CORES)[model].mean_time.values)]
