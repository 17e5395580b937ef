/* The module itself: it gathers the functions of the other files, and chooses the instructions. */

#include "native.h"

SHARED extern PyMethodDef array_methods[], block_methods[], cast_methods[], field_methods[],
    huge_page_methods[], list_methods[], packed_methods[], piece_methods[], reading_methods[],
    summary_methods[];

bool is_vectorised;

static PyObject *use_vectors(PyObject *module, PyObject *wanted) {
#ifdef __x86_64__
    is_vectorised = wanted == Py_True && __builtin_cpu_supports("avx2") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("fma");
#endif
    return PyBool_FromLong(is_vectorised);
}

static int set_up(PyObject *module) {
    PyMethodDef *tables[] = {array_methods, block_methods,  cast_methods,  field_methods,   huge_page_methods,
                             list_methods,  packed_methods, piece_methods, reading_methods, summary_methods};
    prepare_crc();
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0) return -1;
    return 0;
}

static PyMethodDef methods[] = {{"use_vectors", use_vectors, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, set_up}, {0, NULL}};
static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
