"""What the connected cluster can give."""

import os

import ray

from fundus_audit.engine.resources import Resources, WorkerPlan


def plan_workers(resources: Resources, training: bool = False) -> WorkerPlan:
    """cluster.yaml sets FUNDUS_AUDIT_AUTOSCALING, since there a request may wait for machines to start."""
    total = ray.cluster_resources()
    largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    can_grow = bool(os.environ.get("FUNDUS_AUDIT_AUTOSCALING"))
    return resources.plan(total.get("CPU", 0), total.get("GPU", 0), largest, can_grow, training)


def workers_that_fit(plan: WorkerPlan) -> int:
    """How many such workers the cluster holds now."""
    total = ray.cluster_resources()
    by_cores = total.get("CPU", 0) / plan.threads
    return int(min(by_cores, total.get("GPU", 0) / plan.gpus) if plan.gpus else by_cores)
