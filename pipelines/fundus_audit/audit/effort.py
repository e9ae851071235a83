"""Settle, once a run, how much work Integrated Gradients spends on a model's maps that are not kept."""

from collections.abc import Mapping
from dataclasses import replace

from fundus_audit.audit.analyses import convergence
from fundus_audit.audit.explaining import Explaining
from fundus_audit.audit.plan import AuditPlan
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.ledger import Ledger
from fundus_audit.engine.lifecycle import Job
from fundus_audit.engine.opening import photograph_stages
from fundus_models.exchange import Effort

FITTING_PHOTOGRAPHS = 6
FEWEST_IN_TRIAL, MOST_IN_TRIAL = 24, 100
MOST_STEP_MAPS = 64  # of one photograph, held at once
_WORTH_TRYING_PRECISIONS = 5  # further photographs for each in the trial


def run_trial(job: Job, ledger: Ledger, plan: AuditPlan, work: Explaining) -> Mapping[str, Effort]:
    """Audit the trial photographs in full, and return the efforts that they show to be enough for the rest.

    These are the kept photographs, which need the full effort anyway. Shorter sets of steps are fitted to the
    first few and tried on the others.
    """
    settings, models = plan.settings, list(plan.models.graders)
    if "efforts" in job.run.record or not models or "ig" not in settings.methods:
        return chosen_efforts(job.run)
    if settings.full_steps > MOST_STEP_MAPS:
        return {}
    kept = sum(each.kept for each in plan.assignments)
    size = min(max(kept, FEWEST_IN_TRIAL), MOST_IN_TRIAL)
    trial = [ledger.assignments[image_id] for image_id in plan.order[:size]]
    further = len(plan.order) - max(kept, len(trial))
    precisions = settings.tuned and further >= _WORTH_TRYING_PRECISIONS * size

    def process(count: int, effort: Effort) -> None:
        candidates = job.run.record.get("candidate_weights", {})
        trying = replace(work, efforts=dict.fromkeys(models, effort), candidates=candidates)
        stages = photograph_stages(trying, plan.models, plan.quality)._replace(largest_batch=1)
        job.process(stages, ledger, ledger.waiting(trial[:count]))

    if further and not settings.ig_steps and not job.run.record.get("candidate_weights"):
        process(FITTING_PHOTOGRAPHS, Effort(keep_steps=True))
        products = ledger.read(convergence.PRODUCTS).to_pandas().groupby("model")
        job.run.note(
            candidate_weights={m: convergence.fit_candidates(own, settings.full_steps) for m, own in products}
        )
    process(len(trial), Effort(keep_steps=True, try_precisions=precisions))
    efforts, candidates = {}, job.run.record.get("candidate_weights", {})
    for model, tried in ledger.read(convergence.TABLE).to_pandas().groupby("model") if further else ():
        if effort := convergence.choose(tried, candidates.get(model, ()), settings.full_steps):
            efforts[model] = {"weights": effort.weights, "precision": effort.precision}
            steps = sum(map(bool, effort.weights)) if effort.weights else settings.full_steps
            job.say(f"{model}: Integrated Gradients goes on with {steps} steps in {effort.precision}.")
    if efforts:
        job.run.note(efforts=efforts)
    return chosen_efforts(job.run)


def chosen_efforts(run: RunFolder) -> dict[str, Effort]:
    return {
        model: Effort(noted["weights"] and tuple(noted["weights"]), noted["precision"])
        for model, noted in run.record.get("efforts", {}).items()
    }
