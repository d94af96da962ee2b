import pytest
import torch

import methods.core.method  # noqa: F401
from methods.core.devices import UnusableGpu, checked_gpu, outside_inference_mode


def test_no_product_on_a_gpu_goes_to_a_kernel_that_needs_a_compiler():
    assert "_native" not in torch._C._dispatch_dump("aten::bmm")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(UnusableGpu):
        checked_gpu()


def test_leaving_inference_mode_keeps_the_callers_choice_of_autograd_threads():
    with torch.autograd.set_multithreading_enabled(False), torch.no_grad(), outside_inference_mode():
        assert torch.is_grad_enabled()
        assert not torch.autograd.is_multithreading_enabled()
