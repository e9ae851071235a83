"""A training step, against a plain loop over ready tensors and one that decodes full-size JPEGs."""

import os
from collections.abc import Iterable, Iterator
from functools import partial

import competent_script
import torch
from stages import pillow_crop
from subjects import Subjects
from timing import Row, count_operations, side_by_side
from torch import nn
from torch.utils.data import DataLoader

from fundus_audit.train.frames import FrameWriter, Request
from fundus_audit.train.recipe import load_recipe
from fundus_models.training.examples import Example
from fundus_models.training.grading import GradingTask
from fundus_models.training.loop import Fit


def rows(subjects: Subjects) -> Iterator[Row]:
    gpu = subjects.device.type == "cuda"
    batch, steps = (16, 16) if gpu else (4, 2)
    # On a CPU, only a small network leaves decoding as the plain loop's bottleneck.
    yield from _compare(
        subjects, "MobileNetV3-Small at 224 px", "mobilenetv3_small_100", 224, 4 * batch, 2 * steps
    )
    for title, grader in subjects.graders().items():
        yield from _compare(subjects, title, grader.spec.name, grader.spec.preprocessing.size, batch, steps)


def _compare(
    subjects: Subjects, title: str, backbone: str, size: int, batch: int, steps: int
) -> Iterator[Row]:
    changes = [f"network.backbone={backbone}", f"preprocessing.size={size}", f"schedule.batch_size={batch}"]
    changes += ["schedule.validate_every=999", "schedule.averaging=null", "schedule.mixed_precision=gpu"]
    settings, device = load_recipe("recommended", changes).grader, subjects.device
    records = (subjects.records[:8] * batch * steps)[: batch * steps]
    prepared = FrameWriter(subjects.scratch, settings.preprocessing)([Request(r, False) for r in records[:8]])
    task = GradingTask(
        settings, [Example(prepared[i % 8].example.path, i % 5) for i in range(len(records))], []
    )
    loaders, gpu = min(os.cpu_count(), 8), device.type == "cuda"
    epochs = Fit(task, task.build(False), device, loaders * gpu).epochs()
    network = task.build(False).to(device)
    optimiser, scaler = torch.optim.AdamW(network.parameters()), torch.amp.GradScaler(enabled=gpu)

    def plain(batches: Iterable[torch.Tensor]) -> float:
        for inputs in batches:
            optimiser.zero_grad()
            with torch.autocast(device.type, enabled=gpu):
                loss = nn.functional.mse_loss(
                    network(inputs.to(device)).float(), torch.ones(batch, 1, device=device)
                )
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
        return loss.item()

    def decoded(paths: list[str]) -> torch.Tensor:
        return torch.cat(
            [competent_script.as_input(pillow_crop(p, size), settings.preprocessing) for p in paths]
        )

    ready = [torch.randn(batch, 3, size, size, device=device)] * steps
    workers = {"num_workers": loaders, "multiprocessing_context": "fork" if loaders else None}
    jpegs = DataLoader([r.path for r in records], batch, collate_fn=decoded, **workers)
    operations = 3 * batch * count_operations(task.build(False).eval(), size)
    for name, batches in {"plain loop, ready tensors": ready, "plain loop, decoding JPEGs": jpegs}.items():
        timing = side_by_side(partial(next, epochs), {name: partial(plain, batches)}, 2)
        yield Row(
            f"Training step of {batch}, {title}",
            timing.ours / steps,
            timing.peer / steps,
            name,
            None,
            operations,
        )
