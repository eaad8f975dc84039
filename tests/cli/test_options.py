import inspect
import pickle
import re
import subprocess
import sys

import pytest

import scnbmf_tl as snb
from scnbmf_tl._cli import commands, options
from scnbmf_tl._cli.messages import describe_error, respell
from scnbmf_tl._core.nmf.transforms import NORMALIZATIONS
from scnbmf_tl._messages import Argument, Message, Wording

SET_ANOTHER_WAY = {"adata", "query", "path", "n_comps", "mask_var", "transpose", "use_raw"}
PYTHON_ONLY = {"copy", "key_added", "optimizer"}


@pytest.mark.parametrize(
    ("group", "call"),
    [
        (options.NBMF, snb.tl.nbmf),
        (options.NMF, snb.tl.nmf),
        (options.NSNMF, snb.tl.nsnmf),
        (options.CONSENSUS, snb.tl.consensus_rank),
        (options.PROJECT, snb.tl.project),
        (options.COMPARE, snb.tl.differential_expression),
        (options.TABLE, snb.io.read_table),
    ],
)
def test_options_mirror_the_python_call(group, call):
    parameters = inspect.signature(call).parameters
    names = {option.name for option in group} - {"keep_totals", "mask_var"}
    assert names == parameters.keys() - SET_ANOTHER_WAY - PYTHON_ONLY
    for option in group:
        stated = re.search(r"\(default: (\w+)\)", option.settings["help"])
        if stated and (default := parameters[option.name].default) is not None:
            assert type(default)(stated[1]) == default


@pytest.mark.parametrize(
    ("names", "call"),
    [(commands._FOR_GENES, snb.pp.deviant_genes), (commands._FOR_RANK, snb.tl.select_rank)],
)
def test_steps_before_the_fit_get_every_option_that_they_take(names, call):
    offered = {option.name for option in (*options.NBMF, *options.NMF, *options.GENES[1:])}
    assert set(names) == offered & inspect.signature(call).parameters.keys()


def test_every_normalization_is_offered():
    (normalize,) = (option for option in options.TRANSFORM if option.name == "normalize")
    assert set(normalize.settings["choices"]) == set(NORMALIZATIONS)


@pytest.mark.parametrize(
    "command", ["nbmf", "nmf", "nsnmf", "consensus", "project", "compare", "fetch", "demo"]
)
def test_help_imports_nothing_heavy(command):
    script = f"from scnbmf_tl._cli import main; main([{command!r}, '--help'])"
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script], capture_output=True, text=True
    )
    assert run.returncode == 0
    assert run.stdout.startswith(f"usage: scnbmf {command}")
    assert not re.search(r"\b(numpy|pandas|jax|scanpy|anndata|matplotlib)\b", run.stderr)


@pytest.mark.parametrize(
    ("python", "typed"),
    [
        ("`decimal=','`", "`--decimal ,`"),
        ("`header=False`", "`--no-header`"),
        ("`drop=['Sum', 'All genes']`", "`--drop Sum 'All genes'`"),
        ("`drop=['-Total']`", "`--drop=-Total`"),
        ("`unknown=1`", "`unknown=1`"),
    ],
)
def test_advice_is_spelled_as_options(python, typed):
    assert respell(python, {"--decimal", "--header", "--drop"}) == typed


def test_a_message_has_a_wording_for_each_audience():
    remedy = Message(Argument("n_comps", 3), " or ") + Wording(
        "`tl.select_rank`", "`--select-rank`"
    )
    error = pickle.loads(pickle.dumps(KeyError("Pass " + remedy)))
    assert error.args == ("Pass `n_comps=3` or `tl.select_rank`",)
    assert describe_error(error, {"--n-comps"}) == "Pass `--n-comps 3` or `--select-rank`"
