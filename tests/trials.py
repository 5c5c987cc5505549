"""Trials with chosen figures."""

import math

from sweeps.trial import DECODING, TRAINING, Decoded, Quality, Samples, Scores, Timing, Trained, Trial


def quality(bits_per_byte, passages=8):
    return Quality([bits_per_byte * math.log(2)] * passages, [1] * passages)


def decoding(number, bits_per_byte, speed, baseline=False, hardware="here", time=0, repetition=0, reference=1):
    timing = Timing(hardware, 1, speed if isinstance(speed, list) else [speed] * 5, 1, reference, 1, time)
    samples = Samples(["=1+1"], 1, 5, repetition, 5, 0.05, 1)
    found = Decoded("m", "card", {}, {"mode": "threshold"}, quality(bits_per_byte), timing, samples)
    return Trial(number, DECODING, {}, baseline, found)


def training(number, single, parallel, flops=1):
    scores = Scores(quality(single), parallel and quality(parallel))
    return Trial(number, TRAINING, {"n": number}, False, Trained("r", flops, scores, scores))
