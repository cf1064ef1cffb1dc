import json

import pytest
import torch
import torch.nn.functional as F

import foveal
from foveal.cli.main import main
from tests.devices.stand_in import StandIn


def test_it_reports_this_machine_and_leaves_the_generator_alone(capsys):
    before = torch.get_rng_state()
    assert main(["doctor", "--device", "cpu", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["ok"], found["device"], found["reason"]) == (True, "cpu", "it was asked for")
    assert torch.__version__.startswith(found["versions"]["torch"])
    assert found["steps"][0]["precision"] == "fp32" and found["steps"][0]["gradient_cosine"] > 0.999
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(foveal.InputError, match="device 'abacus' cannot be used"):
        foveal.doctor(device="abacus")


def scrambled_gradient(result):
    result.register_hook(lambda gradient: gradient.flip(1)) if result.requires_grad else None
    return result


def no_kernel(_):
    raise RuntimeError("not implemented for MPS")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda result: result, None),
        (scrambled_gradient, "its gradient differs"),
        (lambda result: result * torch.nan, "its values are not finite"),
        (no_kernel, "it fails (not implemented for MPS)"),
    ],
)
def test_it_tells_a_sound_device_from_a_faulty_one(fault, said, monkeypatch, capsys):
    pool = F.avg_pool2d
    monkeypatch.setattr(F, "avg_pool2d", lambda x, *a, **k: (fault if x.is_mps else lambda y: y)(pool(x, *a, **k)))
    with StandIn("mps"):
        assert main(["doctor", "--device", "mps"]) == bool(said)
    printed = capsys.readouterr()
    assert (said or "agrees") in printed.out
    assert ("--device cpu" in printed.err) == bool(said)
