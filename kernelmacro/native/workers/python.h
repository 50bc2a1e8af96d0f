// `Function.launch` as a built-in function, which costs a tenth of a call through ctypes.

#include <sys/syscall.h>
#include <unistd.h>

// From CPython's stable ABI. Declaring it here means that no Python headers are needed, and one binary serves all versions.
extern "C" {
struct PyObject;
struct PyThreadState;
struct PyMethodDef {
    const char* name;
    PyObject* (*function)(PyObject*, PyObject* const*, ssize_t);
    int flags;
    const char* doc;
};
extern PyObject *PyExc_MemoryError, *PyExc_OverflowError, *PyExc_TypeError;
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
PyObject* PyBool_FromLong(long);
PyObject* PyByteArray_FromStringAndSize(const char*, ssize_t);
char* PyByteArray_AsString(PyObject*);
int PyBytes_AsStringAndSize(PyObject*, char**, ssize_t*);
long long PyLong_AsLongLong(PyObject*);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyTuple_GetItem(PyObject*, ssize_t);
ssize_t PyTuple_Size(PyObject*);
PyObject* PyErr_Format(PyObject*, const char*, ...);
PyObject* PyErr_Occurred();
int PyErr_CheckSignals();
PyThreadState* PyEval_SaveThread();
void PyEval_RestoreThread(PyThreadState*);
void Py_DecRef(PyObject*);
}
constexpr int METH_FASTCALL = 0x80;

constexpr int MAX_RANK = 64;
// Less work than this is over before a sleeping thread could wake.
constexpr Nanoseconds WORTH_SHARING = 40 * MICROSECOND;
constexpr Nanoseconds BETWEEN_SIGNAL_CHECKS = 50 * MILLISECOND;

struct Kernel {
    const km::Entry* entry;
    int threads;
    double unit_cost;  // in nanoseconds, at the last launch
};

static bool is_main_thread() {
#ifdef __APPLE__
    return pthread_main_np();
#else
    return syscall(SYS_gettid) == getpid();
#endif
}

// The thread that launched. It works like the others, and also calls for help and runs Python's signal handlers.
class Caller : public Participant {
  public:
    bool interrupted = false;

    Caller(Job& job, int threads, bool is_python)
        : Participant(job), seats(threads - 1), python(is_python ? PyEval_SaveThread() : nullptr) {}
    ~Caller() {
        if (python) PyEval_RestoreThread(python);
    }

    void run(bool looks_large) {
        if (looks_large) call_for_help();
        work(0);
        if (offered) pool.withdraw(job);
        if (offered || job.plan.ordered)
            while (!pool.await_helpers(job)) check_signals(now());
    }

    void attend(Nanoseconds time) override {
        if (time - began > WORTH_SHARING) call_for_help();
        check_signals(time);
    }

  private:
    const int seats;
    PyThreadState* python;
    bool offered = false;
    Nanoseconds checked = 0;

    void call_for_help() {
        if (offered || !seats) return;
        offered = true;
        pool.offer(job, seats);
    }

    void check_signals(Nanoseconds time) {
        if (interrupted || time - (checked ? checked : began) < BETWEEN_SIGNAL_CHECKS) return;
        checked = time;
        if (!python || !is_main_thread()) return;
        PyEval_RestoreThread(python);
        interrupted = PyErr_CheckSignals() != 0;
        python = PyEval_SaveThread();
        if (interrupted) job.stop();
    }
};

// Runs a job whose launch is set. False if a signal's handler raised. `is_python` says that this thread holds Python's lock.
static bool run(Kernel& kernel, Job& job, bool is_python) {
    job.entry = kernel.entry;
    job.plan = kernel.entry->plan(job.launch);
    const int threads = job.plan.units < (Count)kernel.threads ? job.plan.units : kernel.threads;
    job.divide(threads);
    {
        const bool looks_large = kernel.unit_cost * job.plan.units > WORTH_SHARING;
        Caller caller(job, threads, is_python);
        caller.run(looks_large);
        if (caller.interrupted) return false;
    }
    if (job.work) kernel.unit_cost = double(job.work) / job.plan.units;
    return true;
}

// Reads a tuple of positive sizes, whose product must fit too.
static bool read_sizes(PyObject* tuple, long long* sizes, ssize_t most) {
    const ssize_t count = PyTuple_Size(tuple);
    if (count < 0) return false;
    if (count > most) return PyErr_Format(PyExc_OverflowError, "a launch has at most %zd axes, not %zd", most, count);
    long long product = 1;
    for (ssize_t axis = 0; axis < count; axis++) {
        if ((sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(tuple, axis))) == -1 && PyErr_Occurred()) return false;
        if (sizes[axis] < 1 || __builtin_mul_overflow(product, sizes[axis], &product))
            return PyErr_Format(PyExc_OverflowError, "a launch must have from 1 to 2**63 - 1 points, not %R", tuple);
    }
    return true;
}

// launch(sizes, block, packed arguments, bytes of dynamic shared memory, stream[, the sanitizer's address]) says whether
// every thread ran to its end.
static PyObject* launch(PyObject* self, PyObject* const* arguments, ssize_t count) {
    Kernel& kernel = *(Kernel*)PyByteArray_AsString(self);
    if (count != 5 && count != 6) return PyErr_Format(PyExc_TypeError, "launch() takes 5 or 6 arguments, not %zd", count);
    long long sizes[MAX_RANK], block[3] = {1, 1, 1};
    char* packed;
    ssize_t packed_bytes;
    if (!read_sizes(arguments[0], sizes, MAX_RANK) || !read_sizes(arguments[1], block, 3)) return nullptr;
    if (PyBytes_AsStringAndSize(arguments[2], &packed, &packed_bytes) != 0) return nullptr;
    if ((Count)packed_bytes != kernel.entry->argument_bytes)
        return PyErr_Format(PyExc_TypeError, "the kernel takes %llu bytes of arguments, not %zd", kernel.entry->argument_bytes, packed_bytes);
    const long long shared_bytes = PyLong_AsLongLong(arguments[3]);
    void* const observer = count == 6 ? PyLong_AsVoidPtr(arguments[5]) : nullptr;
    if (PyErr_Occurred()) return nullptr;

    Job job;
    job.launch = {packed, sizes, {int(block[0]), int(block[1]), int(block[2])}, unsigned(shared_bytes), 0, observer};
    if (!run(kernel, job, true)) return nullptr;
    if (job.out_of_memory)
        return PyErr_Format(PyExc_MemoryError, "cannot reserve %llu bytes for a block's stacks: use smaller km.local arrays or smaller blocks", job.plan.memory_bytes);
    return PyBool_FromLong(!job.is_stopped());
}

extern "C" __attribute__((visibility("default"))) PyObject* km_bind_v1(const km::Entry* entry, int threads) {
    static PyMethodDef method = {"launch", launch, METH_FASTCALL, nullptr};
    const Kernel kernel = {entry, threads, WORTH_SHARING};  // until it has been timed, it counts as costly
    PyObject* const state = PyByteArray_FromStringAndSize((const char*)&kernel, sizeof kernel);
    PyObject* const function = state ? PyCFunction_NewEx(&method, state, nullptr) : nullptr;
    Py_DecRef(state);
    return function;
}
