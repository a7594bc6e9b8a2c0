"""Fine-tunes a small pretrained model to tell docstrings about networking from those about numbers.

The sentences are those of Python's own standard library, so only the model is downloaded.
"""

import argparse
import importlib
import inspect
import random

import transformers

import procpool_tune as pt
from procpool_tune.integrations.transformers import ReportCallback, checkpoint_folder

TOPICS = [
    ["imaplib", "smtplib", "ftplib", "http.client"],
    ["decimal", "statistics", "math", "random"],
]


def sentences():
    found = {}
    for label, names in enumerate(TOPICS):
        for module in map(importlib.import_module, names):
            for owner in [module, *filter(inspect.isclass, vars(module).values())]:
                functions = filter(inspect.isroutine, vars(owner).values())
                found |= {
                    f.__doc__.strip().partition("\n")[0]: label for f in functions if f.__doc__
                }
    return random.Random(0).sample(sorted(found.items()), 256)


def train(config, name, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    data = [{**tokenizer(text, truncation=True, max_length=16), "labels": n} for text, n in rows]
    transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2),
        transformers.TrainingArguments(
            pt.get_context().directory,
            learning_rate=config["lr"],
            per_device_train_batch_size=16,
            num_train_epochs=2,
            eval_strategy="epoch",
            report_to="none",
        ),
        train_dataset=data[:192],
        eval_dataset=data[192:],
        processing_class=tokenizer,
        compute_metrics=lambda found: {"accuracy": (found[0].argmax(1) == found[1]).mean()},
        callbacks=[ReportCallback(checkpoint=True)],
    ).train(resume_from_checkpoint=checkpoint_folder())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--trials", type=int, default=8)
arguments = parser.parse_args()
best = pt.run(
    pt.with_parameters(train, name=arguments.model, rows=sentences()),
    {"lr": pt.loguniform(1e-4, 4e-4)},
    metric="eval_accuracy",
    mode="max",
    num_samples=arguments.trials,
    scheduler="asha",
    timeout=600,
    checkpoint_budget="1GB",
    seed=0,
).best
print(f"accuracy {best.metrics['eval_accuracy']:.3f} in {checkpoint_folder(best.best_checkpoint)}")
