"""A methods paragraph for a paper, with this run's own numbers and the works to cite."""

from collections.abc import Iterator
from typing import NamedTuple

from fundus_audit.audit.analyses.controls import CONTROLS
from fundus_audit.audit.report import verdicts
from fundus_audit.audit.shortcuts.names import MOST_EXCUSED_MOVE, SMALLEST_EFFECT, shortcut_words
from fundus_audit.audit.shortcuts.outcomes import FALSE_ALARMS
from fundus_audit.audit.summary import Summary
from fundus_audit.measures.bootstrap import RESAMPLES
from fundus_audit.measures.names import IMPORTED, method_title
from fundus_audit.pages.numbers import listed
from fundus_models.attribution.methods import FULL_STEPS, METHODS

REFERENCES = {
    "gradcam": "Selvaraju RR, Cogswell M, Das A, Vedantam R, Parikh D, Batra D. Grad-CAM: visual "
    "explanations from deep networks via gradient-based localization. ICCV, 2017.",
    "hirescam": "Draelos RL, Carin L. Use HiResCAM instead of Grad-CAM for faithful explanations of "
    "convolutional neural networks. arXiv:2011.08891, 2020.",
    "evidence": "Brendel W, Bethge M. Approximating CNNs with bag-of-local-features models works "
    "surprisingly well on ImageNet. ICLR, 2019.",
    "ig": "Sundararajan M, Taly A, Yan Q. Axiomatic attribution for deep networks. ICML, 2017.",
    "smoothgrad": "Smilkov D, Thorat N, Kim B, Viégas F, Wattenberg M. SmoothGrad: removing noise by adding "
    "noise. arXiv:1706.03825, 2017.",
    "occlusion": "Zeiler MD, Fergus R. Visualizing and understanding convolutional networks. ECCV, 2014.",
    "lime": 'Ribeiro MT, Singh S, Guestrin C. "Why should I trust you?": explaining the predictions of any '
    "classifier. KDD, 2016.",
    "rise": "Petsiuk V, Das A, Saenko K. RISE: randomized input sampling for explanation of black-box "
    "models. BMVC, 2018.",
    "random_weights": "Adebayo J, Gilmer J, Muelly M, Goodfellow I, Hardt M, Kim B. Sanity checks for "
    "saliency maps. NeurIPS, 2018.",
    "false_alarms": "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and powerful "
    "approach to multiple testing. J R Stat Soc B 57(1):289-300, 1995.",
    "bootstrap": "Hesterberg TC. What teachers should know about the bootstrap: resampling in the "
    "undergraduate statistics curriculum. Am Stat 69(4):371-386, 2015.",
}


class Methods(NamedTuple):
    paragraphs: list[str]
    references: list[str]

    def __str__(self) -> str:
        numbered = [f"[{number}] {work}" for number, work in enumerate(self.references, 1)]
        return "\n\n".join([*self.paragraphs, "\n".join(numbered)]) + "\n"


def methods(summary: Summary, patients: int) -> Methods:
    writer = _Writer(summary)
    parts = (writer.cohort(patients), writer.tests(), writer.heatmaps(), writer.limits())
    paragraphs = [text for part in parts if (text := " ".join(part))]
    return Methods(paragraphs, [REFERENCES[work] for work in writer.cited])


class _Writer:
    """Works are numbered in the order in which they are cited."""

    def __init__(self, summary: Summary) -> None:
        self.summary, self.settings = summary, summary["settings"]
        self.cited: list[str] = []

    def cohort(self, patients: int) -> Iterator[str]:
        counts, version = self.summary["photographs"], self.summary["versions"]["fundus-audit"]
        whose = ", each counted as one patient" if patients == counts["ok"] else f" of {patients:,} patients"
        yield (
            f"We audited {listed(list(self.settings['models']))} with fundus-audit {version}, on "
            f"{counts['ok']:,} fundus photographs{whose}."
        )
        if counts["failed"] or counts["filtered"]:
            yield (
                f"We excluded {counts['failed']:,} more that could not be used, and {counts['filtered']:,} "
                "for their quality."
            )
        sources = {row["mask_source"] for row in (*self.summary["regions"], *self.summary["reliance"])}
        masks = ["supplied with the data"] if "expert" in sources else []
        if "predicted" in sources:
            masks.append(f"predicted by {listed(list(self.settings['segmenters']))}")
        if masks:
            yield f"Masks of lesions and structures were {listed(masks, 'or')}."
        yield (
            f"Intervals are 95%, from {RESAMPLES:,} bootstrap resamples of patients, widened for small "
            f"samples{self._cite('bootstrap')}."
        )

    def tests(self) -> Iterator[str]:
        ran = [row["test"] for row in self.summary["tests"] if row["outcome"] != "not tested"]
        if not ran:
            return
        grounds = next(iter(self.summary["grounds"].values()))
        hottest = (
            f", and {grounds['extremes']:,} more chosen for their heatmaps" if grounds["extremes"] else ""
        )
        sample = f"a random {grounds['photographs']:,} photographs, drawn evenly from any known grades"
        if grounds["photographs"] == self.summary["photographs"]["ok"]:
            sample = "every photograph"
        yield f"To test for shortcuts, we edited and graded again {sample}{hottest}."
        yield f"The tests were of {listed([shortcut_words(test) for test in dict.fromkeys(ran)])}."
        yield (
            "A region was filled in from the retina around it, and compared with equal shapes filled in "
            "elsewhere. A camera's property was simulated, and compared with shifts of a few pixels."
        )
        yield (
            f"A test was flagged if it moved the disease score clearly more than {SMALLEST_EFFECT} standard "
            "deviations beyond those controls, or moved or flipped clearly more photographs than they did, "
            f"with a {FALSE_ALARMS:.0%} chance of a false alarm shared among the tests"
            f"{self._cite('false_alarms')}. A removal or the surround was also flagged if one photograph "
            "moved far more than any control."
        )
        yield (
            f"To pass, a test had to move the score clearly less than {SMALLEST_EFFECT} standard deviations "
            f"beyond its controls, and clearly less than {MOST_EXCUSED_MOVE} in all."
        )
        for model in self.summary["verdicts"]:
            yield f"{verdicts.headline(self.summary, model)}."

    def heatmaps(self) -> Iterator[str]:
        made = list(dict.fromkeys(row["method"] for row in self.summary["regions"]))
        if not made:
            return
        if made == [IMPORTED]:
            yield "The heatmaps were made elsewhere."
        else:
            target = "disease" if self.settings["target"] == "disease" else "the predicted class"
            named_methods = listed([self._method(method) for method in made])
            yield f"Heatmaps of the evidence for {target} were made by {named_methods}."
        yield (
            f"Each was scored in a square of {self.settings['score_size']} pixels by its lift: a region's "
            "mean share of the positive attribution over its mean share of the area."
        )
        if controls := {row["control"] for row in self.summary["controls"]}:
            compared = [words for name, words in CONTROLS.items() if name in controls - {"random_weights"}]
            if "random_weights" in controls:
                compared.append(f"the map of randomised weights{self._cite('random_weights')}")
            yield f"Lifts on lesions were compared with those of {listed(compared)}."
        if self.summary["curves"]:
            yield f"Faithfulness was measured by deletion and insertion{self._cite('rise')}."

    def limits(self) -> Iterator[str]:
        for model, untested in self.summary["untested"].items():
            if untested:
                yield f"{model} was not tested for {listed(list(map(shortcut_words, untested)), 'or')}."
        yield "The audit cannot find a shortcut that none of its edits changes, and its edits are simulated."

    def _method(self, method: str) -> str:
        details = []
        if method == "ig":
            full = self.settings["ig_steps"] or FULL_STEPS
            steps = sorted({full, *(row["steps"] for row in self.summary["convergence"])})
            details.append(
                f"{listed(list(map(str, steps)), 'or')} steps from a {self.settings['ig_baseline']} image"
            )
        if METHODS[method].costly:
            rims = [
                row for row in self.summary["regions"] if (row["method"], row["region"]) == (method, "rim")
            ]
            details.append(f"on {sum(rims[0]['statuses'].values()):,} photographs")
        return method_title(method) + self._cite(method) + "".join(f" ({detail})" for detail in details)

    def _cite(self, work: str) -> str:
        if work not in REFERENCES:
            return ""
        if work not in self.cited:
            self.cited.append(work)
        return f" [{self.cited.index(work) + 1}]"
