"""The former home of `tuner.catalogue.workload`."""

from tuner.catalogue.workload import operator_task

__all__ = ["operator_task"]
