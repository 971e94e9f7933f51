// An operand of a direct or DMMA kernel: a strided batch or, with BY_POINTER, a table of its matrices' addresses.

template <class T> struct Matrices {
  u64 first;
  i64 ld, stride;

  INLINE T* of(int batch) const { return BY_POINTER ? ((T* const*)first)[batch] : (T*)first + batch * stride; }
};
