"""Operators on images and on the boxes that detectors find."""

from tvmscript.ops.vision import detection, grid_sample, nms, resize, roi
