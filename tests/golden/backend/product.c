static __attribute__((noinline)) int matmul_add_relu_6_part_17(Fault *fault, float * restrict x0_11, float * restrict constant_12, float * restrict sums_15, int64_t base_16) {
  float_x8 sums_18[8] __attribute__((aligned(64)));
#pragma GCC unroll 64
  for (int64_t n_19 = 0; n_19 < 8L; n_19++) {
    int64_t const lane_20 = n_19;
    sums_18[lane_20] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  }
  for (int64_t n_21 = 0; n_21 < 8L; n_21++) {
    int64_t const rv_22 = n_21;
    float_x8 const column_23 = HELD_32((*(float_x8 *)(constant_12 + ((rv_22 * 16L)))));
    float_x8 const column_24 = HELD_32((*(float_x8 *)(constant_12 + (((rv_22 * 16L) + 8L)))));
#pragma GCC unroll 64
    for (int64_t n_25 = 0; n_25 < 4L; n_25++) {
      int64_t const row_26 = n_25;
      float const t_27 = x0_11[(((row_26 * 8L) + base_16) + rv_22)];
      float_x8 const row_28 = (float_x8){t_27, t_27, t_27, t_27, t_27, t_27, t_27, t_27};
      float_x8 const t_29 = sums_18[(row_26 * 2L)];
      float_x8 const t_30 = FMA_8(row_28, column_23, t_29);
      sums_18[(row_26 * 2L)] = t_30;
      float_x8 const t_31 = sums_18[((row_26 * 2L) + 1L)];
      float_x8 const t_32 = FMA_8(row_28, column_24, t_31);
      sums_18[((row_26 * 2L) + 1L)] = t_32;
    }
  }
#pragma GCC unroll 64
  for (int64_t n_33 = 0; n_33 < 4L; n_33++) {
    int64_t const row_34 = n_33;
#pragma GCC unroll 64
    for (int64_t n_35 = 0; n_35 < 2L; n_35++) {
      int64_t const vector_36 = n_35;
      (*(float_x8 *)(sums_15 + (((row_34 * 16L) + (vector_36 * 8L))))) = sums_18[((row_34 * 2L) + vector_36)];
    }
  }
  return 0;
}
static __attribute__((noinline)) int matmul_add_relu_6(Fault *fault, float * x0_7, float * constant_8, float * constant_9, float * relu_10) {
  float * const x0_11 = (float *)x0_7;
  float * const constant_12 = (float *)constant_8;
  float * const relu_13 = (float *)relu_10;
  float * const constant_14 = (float *)constant_9;
  float sums_15[64] __attribute__((aligned(64)));
  int64_t const base_16 = 0L;
  matmul_add_relu_6_part_17(fault, x0_11, constant_12, sums_15, base_16);
  for (int64_t n_37 = 0; n_37 < 4L; n_37++) {
    int64_t const row_38 = n_37;
#pragma omp simd
    for (int64_t n_39 = 0; n_39 < 16L; n_39++) {
      int64_t const lane_40 = n_39;
      float const t_41 = (sums_15[((row_38 * 16L) + lane_40)] + constant_14[lane_40]);
      relu_13[((row_38 * 16L) + lane_40)] = (t_41 <= 0.0f ? 0.0f : t_41);
    }
  }
  return 0;
}
