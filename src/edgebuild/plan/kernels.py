"""`--ort-kernels model`: leaving out the CUDA kernels of ONNX Runtime that a model cannot use."""

from msgspec import structs

from edgebuild.model.needs import KernelUse
from edgebuild.plan.spec import BuildSpec
from edgebuild.recipe.format import ModelKernels


def with_model_kernels(spec: BuildSpec, kernels: ModelKernels, use: KernelUse) -> BuildSpec:
    """recipes/onnxruntime/kernels.cmake reads the definitions."""
    defines = {
        "EDGEBUILD_ORT_HEAD_SIZES": ";".join(map(str, use.flash_head_sizes)),
        "EDGEBUILD_ORT_PLAIN_FLASH": "ON" if use.has_plain_attention else "OFF",
    }
    left_out = []
    if spec.defines.get("onnxruntime_USE_FLASH_ATTENTION") != "OFF":
        left_out.append(_other_flash_attention(use))
    left_out.append("cuDNN's attention, which runs only where a setting asks for it")

    # Their sources call one another, so a model that needs one of them gets them all.
    operators = [name for names in kernels.operators.values() for name in names]
    if use.operators.isdisjoint(operators):
        defines["EDGEBUILD_ORT_WITHOUT_OPERATORS"] = ";".join(operators)
        left_out += kernels.operators

    spec = structs.replace(spec, defines=spec.defines | defines, left_out=tuple(left_out))
    if kernels.cpu_minutes:
        spec = structs.replace(spec, cpu_minutes=kernels.cpu_minutes)
    if kernels.heavy_job_mb and use.has_plain_attention:
        spec = structs.replace(spec, heavy_job_mb=kernels.heavy_job_mb)
    return spec


def _other_flash_attention(use: KernelUse) -> str:
    sizes = " or ".join(map(str, use.flash_head_sizes))
    if use.has_plain_attention:
        return f"flash attention, but for float16 with heads of {sizes} and no soft cap"
    return f"flash attention, but for heads of {sizes}"
