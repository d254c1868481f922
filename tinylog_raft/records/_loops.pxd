# The C types of the variables in _loops.py. Whatever is not named here stays a Python object.

cimport cython
from libc.stdint cimport int64_t, uint64_t

cdef int64_t _INT64_MAX, _INT64_MIN
cdef int _INT_BITS, _LONG_BITS


@cython.final
cdef class _Reader:
    cdef const unsigned char[::1] body
    cdef Py_ssize_t at, end, size, index
    cdef unsigned char attributes

    cdef malformed(self, str what)

    @cython.locals(zigzag=uint64_t, byte=uint64_t, shift=int, magnitude=int64_t)
    cdef inline int64_t varint(self, int bits) except? -2

    @cython.locals(length=int64_t, delta=int64_t)
    cdef int64_t open_record(self, Py_ssize_t index, int64_t base_timestamp) except? -2

    @cython.locals(length=Py_ssize_t)
    cdef inline Py_ssize_t skip_bytes(self, int shortest) except -2

    @cython.locals(count=Py_ssize_t)
    cdef inline Py_ssize_t header_count(self) except -1

    @cython.locals(length=Py_ssize_t)
    cdef bytes nullable_bytes(self, bytes source)

    cdef void close_record(self) except *
    cdef void close_batch(self) except *


@cython.locals(
    reader=_Reader, index=Py_ssize_t, _header=Py_ssize_t, offset_delta=int64_t,
    timestamp=int64_t, max_timestamp=int64_t,
)
cpdef check_records(body, Py_ssize_t count, int64_t base_timestamp, bint is_new=*)

@cython.locals(
    reader=_Reader, index=Py_ssize_t, start=Py_ssize_t, timestamp=int64_t, oldest=int64_t,
    longest=int64_t,
)
cpdef tuple measure_records(body, Py_ssize_t count, int64_t base_timestamp)

@cython.locals(reader=_Reader, index=Py_ssize_t, _header=Py_ssize_t, name_length=Py_ssize_t)
cpdef list read_records(bytes body, Py_ssize_t count, base_offset, int64_t base_timestamp)

@cython.locals(reader=_Reader, index=Py_ssize_t, start=Py_ssize_t, found=Py_ssize_t)
cpdef tuple find_records(body, Py_ssize_t count, int64_t first_delta, Py_ssize_t most)

@cython.locals(
    reader=_Reader, index=Py_ssize_t, rows=Py_ssize_t, headers=Py_ssize_t, field=Py_ssize_t,
    span=Py_ssize_t, length=Py_ssize_t,
)
cpdef index_records(
    body, Py_ssize_t count, int64_t base_offset, int64_t base_timestamp, Py_ssize_t shift,
    Py_ssize_t row, int64_t[::1] columns, int64_t[::1] edges,
)

@cython.locals(zigzag=uint64_t)
cdef void _write_varint(bytearray out, int64_t number) except *

@cython.locals(rest=int64_t, size=Py_ssize_t)
cdef Py_ssize_t _varint_size(int64_t number) noexcept

cdef void _write_bytes(bytearray out, field) except *
cdef Py_ssize_t _bytes_size(field) except -1

@cython.locals(
    out=bytearray, index=Py_ssize_t, length=Py_ssize_t, timestamp_delta=int64_t,
    offset_delta=int64_t,
)
cpdef bytearray write_records(records, base_timestamp, base_offset=*)


@cython.final
cdef class Column:
    cdef const unsigned char[::1] data, is_null
    cdef const int64_t[::1] edges

    cdef inline int64_t length(self, Py_ssize_t row) except -2

    @cython.locals(length=int64_t)
    cdef inline int64_t encoded_size(self, Py_ssize_t row) except -1


@cython.final
cdef class Rows:
    cdef const int64_t[::1] timestamps, header_edges
    cdef Column keys, values, header_names, header_values


@cython.final
cdef class Draft:
    cdef readonly unsigned char[::1] out
    cdef readonly int64_t size, count, base_timestamp, max_timestamp

    @cython.locals(
        timestamp=int64_t, first=int64_t, last=int64_t, header=int64_t, length=int64_t, end=int64_t,
    )
    cdef bint add(self, Rows rows, Py_ssize_t row, int64_t limit) except -1

    @cython.locals(larger="unsigned char[::1]")
    cdef void grow(self, int64_t capacity) except *

    @cython.locals(zigzag=uint64_t)
    cdef inline void put_varint(self, int64_t number) except *

    @cython.locals(length=int64_t, start=int64_t)
    cdef inline void put_field(self, Column column, Py_ssize_t row) except *


@cython.locals(row=Py_ssize_t, draft=Draft)
cpdef Py_ssize_t write_rows(
    Rows rows, Py_ssize_t start, const int64_t[::1] partitions, list drafts, int64_t limit,
) except -1

@cython.locals(row=Py_ssize_t, hashed=uint64_t)
cpdef place_rows(Column keys, int64_t[::1] partitions, uint64_t count, int64_t keyless)

cpdef murmur2(bytes key)

@cython.locals(
    multiplier=uint64_t, mask=uint64_t, state=uint64_t, word=uint64_t,
    size=Py_ssize_t, whole=Py_ssize_t, at=Py_ssize_t,
)
cdef uint64_t _murmur2(const unsigned char[::1] key, Py_ssize_t start, Py_ssize_t end) except? 0
