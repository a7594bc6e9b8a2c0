"""Each value of a config reaches a program as it is, through the program's real parser."""

import json
import sys
from pathlib import Path

import pytest
from support import sweeps
from support.processes import write_script

import procpool_tune as pt
from procpool_tune.programs.sweep_file import to_options

extras = pytest.mark.needs_extras
FIRE = "import fire; fire.Fire(lambda **values: show(values))"
TEXTS = ["1.10", "a,b", "lr=high", "two words", "true", "", "-x", "it's \\", "é#{"]


@pytest.fixture(params=["${args}", "${args_no_equals}", "--{name}={{{name}}}"])
def form(request):
    """How the arguments are written: by one of W&B's macros, or with our placeholders."""
    return request.param


def received(source, config, form="${args}", **options):
    """Run a program that calls `show` with what it has parsed, and return that."""
    show = "def show(values):\n    print(__import__('json').dumps(values))\n"
    write_script(source, "train.py")
    Path("train.py").write_text(show + Path("train.py").read_text())
    if form.startswith("$"):
        file = {"command": ["${interpreter}", "train.py", form], "parameters": {}, "run_cap": 1}
        Path("s.yaml").write_text(json.dumps(file))
        fn = to_options.load(Path("s.yaml"), {}).arguments["fn"]
    else:
        fn = pt.command([sys.executable, "train.py", *(form.format(name=name) for name in config)])
    (trial,) = sweeps.run(fn, config, **options)
    assert trial.status == "completed", trial.error
    return json.loads(trial.log.splitlines()[-1])


def assert_arrives(source, config, *arguments, **options):
    # As text, 1 differs from True and from 1.0.
    as_text = json.dumps(received(source, config, *arguments, **options), sort_keys=True)
    assert as_text == json.dumps(config, sort_keys=True)


ARGPARSE = {
    "on": ("action='store_true'", True),
    "off": ("action='store_true', default=True", False),
    "stays": ("action='store_false'", True),
    "goes": ("action='store_false'", False),
    "pair": ("action=argparse.BooleanOptionalAction, default=True", False),
    "typed": ("type=bool", False),
    "clip": ("type=float, default=1.0, required=True", None),
    "name": ("", None),
    "untyped": ("default=True", False),
    "path": ("type=pathlib.Path", None),
    "sizes": ("type=int, nargs='+'", [8, -4]),
    "empty": ("nargs='*', default=[1]", []),
    "each": ("type=int, action='append'", [1, 2]),
    "loaded": ("type=json.loads", {"a": None, "b": [True]}),
    "evaluated": ("type=ast.literal_eval", {"a": None}),
    "split": ("type=lambda text: list(map(int, text.split(',')))", [1, 2]),
    "small": ("type=float", -1e-05),
    **{f"text{n}": ("", text) for n, text in enumerate(TEXTS)},
}
ARGPARSE_PROGRAM = "\n".join(
    [
        "import argparse, ast, json, pathlib; parser = argparse.ArgumentParser()",
        *(f"parser.add_argument('--{name}', {how})" for name, (how, _) in ARGPARSE.items()),
        "show(vars(parser.parse_args()))",
    ]
)


def test_argparse(form, warm_start):
    config = {name: value for name, (_, value) in ARGPARSE.items()}
    assert_arrives(ARGPARSE_PROGRAM, config, form, warm_start=warm_start)


def test_what_argparse_reads_in_the_program_s_own_way_is_left_alone():
    source = """
        import argparse, sys
        parser = argparse.ArgumentParser()
        parser.add_argument("--no_cuda", dest="cuda", action="store_false")
        parser.add_argument("--norm", choices=["None", "batch"])
        parser.add_argument("--flag")
        parser.add_argument("--depth", default="3")
        parser.add_argument("--gpus", type=list)
        parser.add_argument("--sizes")
        show([vars(parser.parse_args()), sys.argv[1]])
    """
    config = {"no_cuda": False, "norm": None, "flag": False, "sizes": [1, 2]}
    parsed = {"cuda": True, "norm": "None", "flag": "False", "sizes": "[1, 2]"}
    config, parsed = config | {"depth": None, "gpus": 0}, parsed | {"depth": "None", "gpus": ["0"]}
    assert received(source, config) == [parsed, "--no_cuda=False"]


def test_a_later_argument_still_wins():
    source = """
        import argparse, sys
        parser = argparse.ArgumentParser()
        parser.add_argument("--clip", type=float)
        show(parser.parse_args([*sys.argv[1:], "--clip=2"]).clip)
    """
    assert received(source, {"clip": None}) == 2


def test_a_launcher_s_parser_does_not_take_the_script_s_flags():
    source = """
        import argparse, sys
        parser = argparse.ArgumentParser()
        parser.add_argument("--debug", action="store_true")
        parser.add_argument("script")
        parser.add_argument("rest", nargs=argparse.REMAINDER)
        show(parser.parse_args(["script.py", *sys.argv[1:]]).rest)
    """
    assert received(source, {"debug": False}) == ["--debug=False"]


def test_absl(form):
    source = """
        from absl import app, flags
        flags.DEFINE_bool("on", False, "")
        flags.DEFINE_bool("off", True, "")
        flags.DEFINE_float("clip", 1.0, "")
        flags.DEFINE_string("name", "cosine", "")
        flags.DEFINE_list("tags", ["old"], "")
        flags.DEFINE_multi_integer("sizes", [1], "")
        own = flags.FLAGS.get_flags_for_module(__import__("sys").argv[0])
        app.run(lambda _: show({flag.name: flag.value for flag in own}))
    """
    config = {
        "on": True,
        "off": False,
        "clip": None,
        "name": None,
        "tags": ["a,b", "c"],
        "sizes": [64, 32],
    }
    assert_arrives(source, config, form)


@extras
def test_fire(form):
    config = {"off": False, "none": None, "nested": {"a": [True, None, "x"]}, "small": -1e-05}
    config |= {f"text{n}": text for n, text in enumerate(TEXTS)}
    assert_arrives(FIRE, config, form)


@extras
def test_text_that_is_meant_for_fire_to_read_is_left_to_it():
    assert received(FIRE, {"a": "None", "b": "False", "c": "(1,2)"}) == {
        "a": None,
        "b": False,
        "c": [1, 2],
    }


@extras
def test_tyro(form):
    source = """
        import dataclasses, tyro

        @dataclasses.dataclass
        class Net:
            depth: int = 1
            bias: bool = True

        @dataclasses.dataclass
        class Arguments:
            net: Net
            sizes: list[int]
            weights: dict[str, float]
            use_amp: bool = False
            anneal_lr: bool = True
            clip: float | None = 1.0
            tag: str = ""

        show(dataclasses.asdict(tyro.cli(Arguments)))
    """
    config = {
        "net": {"depth": 2, "bias": False},
        "sizes": [8, 4],
        "weights": {"a": 0.5},
        "use_amp": True,
    }
    assert_arrives(source, config | {"anneal_lr": False, "clip": None, "tag": "1.10"}, form)


@extras
def test_jsonargparse(form):
    source = """
        import jsonargparse

        def main(
            sizes: list[int | None], more: dict, tag: str, small: float,
            on: bool = True, clip: float | None = 1.0, name: str | None = "a",
        ):
            show(locals())

        jsonargparse.auto_cli(main, as_positional=False)
    """
    config = {"sizes": [1, None], "more": {"a": None}, "tag": "1.10", "small": -1e-05, "on": False}
    assert_arrives(source, config | {"clip": None, "name": None}, form)


HYDRA = """
    import hydra, omegaconf

    @hydra.main(config_path=".", config_name="config", version_base=None)
    def main(config):
        folder = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
        open(folder + "/model", "w")
        show(omegaconf.OmegaConf.to_container(config))

    main()
"""


@extras
@pytest.mark.parametrize(
    "form", ["${args_no_hyphens}", "${args_override_hydra}", "{name}={{{name}}}"]
)
def test_hydra(form):
    config = {"none": None, "on": False, "list": ["a,b", None, "\\", {"k": 1}], "net": {"depth": 2}}
    config |= {f"text{n}": text for n, text in enumerate([*TEXTS, "[a]"])}
    Path("config.yaml").write_text(json.dumps(dict.fromkeys(config, "old") | {"net": {"depth": 1}}))
    assert_arrives(HYDRA, config, form)


@extras
def test_text_that_is_meant_for_hydra_to_parse_is_left_to_it():
    Path("config.yaml").write_text("sizes: [1]\nlr: 0.1\nunset: null\ntag: a")
    config = {"sizes": "[64,64]", "lr": "1e-3", "unset": "[1]", "tag": "'a,b'"}
    parsed = {"sizes": [64, 64], "lr": 0.001, "unset": [1], "tag": "a,b"}
    assert received(HYDRA, config, "${args_no_hyphens}") == parsed


@extras
@pytest.mark.parametrize(
    ("chosen", "model"),
    [("", "a, b='/trials/0/hydra/model"), ("hydra: {run: {dir: mine}}", "mine/model")],
)
def test_a_hydra_trial_has_a_folder_of_its_own_unless_the_user_chose_one(chosen, model):
    Path("config.yaml").write_text(f"x: 0\n{chosen}")
    received(HYDRA, {"x": 1}, "${args_no_hyphens}", path="a, b='")
    assert list(map(str, Path().rglob("model"))) == [model]


@extras
def test_a_hydra_program_fails_with_its_own_error_and_not_with_a_hint():
    Path("config.yaml").write_text("x: 0")
    (trial,) = sweeps.run(pt.command([sys.executable, write_script(HYDRA), "typo=1"]))
    assert "Could not override 'typo'" in trial.error.splitlines()[0]
