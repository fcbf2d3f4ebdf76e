import pytest
import torch

from wmir.engine.muon import Muon


@pytest.mark.parametrize("shape", [(24, 40), (40, 24), (24, 5, 2, 2)])
def test_updates_equal_those_of_torch_muon_and_adamw(shape):
    torch.manual_seed(0)
    weight, bias = torch.randn(shape).mul(0.1).requires_grad_(), torch.randn(7).requires_grad_()
    initial_weight = weight.detach().flatten(1).clone()
    expected_weight, expected_bias = initial_weight.clone().requires_grad_(), bias.detach().clone().requires_grad_()
    options = {"lr": 0.01, "weight_decay": 2}
    optimizers = [
        Muon([{"params": [weight, bias]}], [weight], **options),
        torch.optim.Muon([expected_weight], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW([expected_bias], **options),
    ]
    for _ in range(4):
        weight.grad, bias.grad = torch.randn(shape), torch.randn(7)
        expected_weight.grad, expected_bias.grad = weight.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(bias, expected_bias)
    # torch's iteration is in bf16.
    assert (weight.flatten(1) - expected_weight).norm() < 0.03 * (expected_weight - initial_weight).norm()
