#include <Python.h>

#ifdef CALLS_CUDA
#include <cuda_runtime.h>

// So that importing the module loads libcudart.
cudaError_t count_gpus(int* count) { return cudaGetDeviceCount(count); }
#endif

int api_version();

static PyMethodDef methods[] = {
    {"api_version", [](PyObject*, PyObject*) { return PyLong_FromLong(api_version()); }, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "stand_in", nullptr, -1, methods};

PyMODINIT_FUNC PyInit_stand_in() { return PyModule_Create(&definition); }
