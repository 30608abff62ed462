/* What the matrix products need, for the type T. `floats` is a vector of floats: as many, side by
   side, as one instruction takes. Each position in it is a *lane*. */

#define Ts JOIN(T, s)
#define LANES (VECTOR_BYTES / T_BYTES)
typedef T Ts __attribute__((vector_size(VECTOR_BYTES), aligned(T_BYTES), may_alias));
#define VECTOR(type, place) (*(JOIN(type, s) *)(place))

/* The next three touch only `count` numbers, if that is less than a vector. AVX-512 has
   instructions for that. Its header would take longer to compile than most programs. */
#define MASKED_LOAD_float __builtin_ia32_loadups512_mask
#define MASKED_LOAD_double __builtin_ia32_loadupd512_mask
#define MASKED_STORE_float __builtin_ia32_storeups512_mask
#define MASKED_STORE_double __builtin_ia32_storeupd512_mask

INLINE Ts JOIN(first_, Ts)(const T *place, long count) {
  Ts part = {0};
  if (count >= LANES) return VECTOR(T, place);
#if VECTOR_BYTES == 64
  return JOIN(MASKED_LOAD_, T)(place, part, count > 0 ? (1 << count) - 1 : 0);
#else
  if (count > 0) memcpy(&part, place, count * T_BYTES);
  return part;
#endif
}

INLINE void OF_T(put)(T *place, Ts values, long count) {
  if (count >= LANES) {
    VECTOR(T, place) = values;
    return;
  }
#if VECTOR_BYTES == 64
  JOIN(MASKED_STORE_, T)((void *)place, values, count > 0 ? (1 << count) - 1 : 0);
#else
  if (count > 0) memcpy(place, &values, count * T_BYTES);
#endif
}

INLINE void OF_T(add)(T *place, Ts values, long count) {
  OF_T(put)(place, JOIN(first_, Ts)(place, count) + values, count);
}

/* Zip two vectors: a[n], b[n], a[n + 1], b[n + 1] and so on. */
#define ZIP_2(n) n, n + LANES
#define ZIP_4(n) ZIP_2(n), ZIP_2(n + 1)
#define ZIP_8(n) ZIP_4(n), ZIP_4(n + 2)
#define ZIP_16(n) ZIP_8(n), ZIP_8(n + 4)
#undef ZIP_ALL
#if LANES == 16
#define ZIP_ALL ZIP_16
#elif LANES == 8
#define ZIP_ALL ZIP_8
#elif LANES == 4
#define ZIP_ALL ZIP_4
#else
#define ZIP_ALL ZIP_2
#endif
#ifdef __clang__
#define ZIP(a, b, n) __builtin_shufflevector(a, b, ZIP_ALL(n))
#else
typedef __typeof__(OF_T(bits)(0)) OF_T(places) __attribute__((vector_size(VECTOR_BYTES)));
#define ZIP(a, b, n) __builtin_shuffle(a, b, (OF_T(places)){ZIP_ALL(n)})
#endif

/* Add up the lanes, by adding one half to the other again and again. */
LOOP __attribute__((unused)) T OF_T(total)(Ts sums) {
  EACH(round, __builtin_ctz(LANES)) sums = ZIP(sums, sums, 0) + ZIP(sums, sums, LANES / 2);
  return sums[0];
}

/* Copy a matrix into a panel whose rows are `width` long, and fill those up with zeros. */
#define PACK_PARAMETERS T *restrict panel, long width, const T *restrict b, long rows

LOOP __attribute__((unused)) void OF_T(pack_rows)(PACK_PARAMETERS, long down, long columns) {
  for (long k = 0; k < rows; k++)
    for (long j = 0; j < width; j += LANES)
      VECTOR(T, panel + width * k + j) = JOIN(first_, Ts)(b + down * k + j, columns - j);
}

/* To zip the first half of a square's rows with the second, log2(LANES) times, transposes it. */
LOOP __attribute__((unused)) void OF_T(pack_columns)(PACK_PARAMETERS, long columns, long across) {
  for (long j = 0; j < width; j += LANES)
    for (long k = 0; k < rows; k += LANES) {
      Ts square[LANES], zipped[LANES];
      const T *corner = b + across * j + k;
      if (rows - k >= LANES && columns - j >= LANES)
        EACH(n, LANES) square[n] = VECTOR(T, corner + across * n);
      else {
        Ts edge[LANES];
        for (long n = 0; n < LANES; n++)
          edge[n] = JOIN(first_, Ts)(corner + across * n, j + n < columns ? rows - k : 0);
        EACH(n, LANES) square[n] = edge[n];
      }
      EACH(round, __builtin_ctz(LANES)) {
        EACH(n, LANES / 2) {
          zipped[2 * n] = ZIP(square[n], square[n + LANES / 2], 0);
          zipped[2 * n + 1] = ZIP(square[n], square[n + LANES / 2], LANES / 2);
        }
        EACH(n, LANES) square[n] = zipped[n];
      }
      EACH(n, LANES) if (k + n < rows) VECTOR(T, panel + width * (k + n) + j) = square[n];
    }
}

INLINE void OF_T(pack)(PACK_PARAMETERS, long down, long columns, long across) {
  if (across == 1) OF_T(pack_rows)(panel, width, b, rows, down, columns);
  else if (down == 1) OF_T(pack_columns)(panel, width, b, rows, columns, across);
  else
    for (long k = 0; k < rows; k++)
      for (long j = 0; j < width; j++) panel[width * k + j] = j < columns ? b[down * k + across * j] : 0;
}
