static __attribute__((noinline)) int matmul_add_relu_6_part_17(Fault *fault, float * restrict x0_11, float * restrict constant_12, float * restrict sums_15, int64_t base_16) {
  float_x8 sums_18[8] __attribute__((aligned(64)));
  sums_18[0] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_18[1] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_18[2] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_18[3] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_18[4] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_18[5] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_18[6] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_18[7] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  for (int64_t n_19 = 0; n_19 < 8L; n_19++) {
    int64_t const rv_20 = n_19;
    float_x8 const column_21 = HELD_32((*(float_x8 *)(constant_12 + ((rv_20 * 16L)))));
    float_x8 const column_22 = HELD_32((*(float_x8 *)(constant_12 + (((rv_20 * 16L) + 8L)))));
    float const t_23 = x0_11[(base_16 + rv_20)];
    float_x8 const row_24 = (float_x8){t_23, t_23, t_23, t_23, t_23, t_23, t_23, t_23};
    float_x8 const t_25 = sums_18[0];
    float_x8 const t_26 = FMA_8(row_24, column_21, t_25);
    sums_18[0] = t_26;
    float_x8 const t_27 = sums_18[1];
    float_x8 const t_28 = FMA_8(row_24, column_22, t_27);
    sums_18[1] = t_28;
    float const t_29 = x0_11[((base_16 + 8L) + rv_20)];
    float_x8 const row_30 = (float_x8){t_29, t_29, t_29, t_29, t_29, t_29, t_29, t_29};
    float_x8 const t_31 = sums_18[2];
    float_x8 const t_32 = FMA_8(row_30, column_21, t_31);
    sums_18[2] = t_32;
    float_x8 const t_33 = sums_18[3];
    float_x8 const t_34 = FMA_8(row_30, column_22, t_33);
    sums_18[3] = t_34;
    float const t_35 = x0_11[((base_16 + 16L) + rv_20)];
    float_x8 const row_36 = (float_x8){t_35, t_35, t_35, t_35, t_35, t_35, t_35, t_35};
    float_x8 const t_37 = sums_18[4];
    float_x8 const t_38 = FMA_8(row_36, column_21, t_37);
    sums_18[4] = t_38;
    float_x8 const t_39 = sums_18[5];
    float_x8 const t_40 = FMA_8(row_36, column_22, t_39);
    sums_18[5] = t_40;
    float const t_41 = x0_11[((base_16 + 24L) + rv_20)];
    float_x8 const row_42 = (float_x8){t_41, t_41, t_41, t_41, t_41, t_41, t_41, t_41};
    float_x8 const t_43 = sums_18[6];
    float_x8 const t_44 = FMA_8(row_42, column_21, t_43);
    sums_18[6] = t_44;
    float_x8 const t_45 = sums_18[7];
    float_x8 const t_46 = FMA_8(row_42, column_22, t_45);
    sums_18[7] = t_46;
  }
  (*(float_x8 *)(sums_15 + (0L))) = sums_18[0];
  (*(float_x8 *)(sums_15 + (8L))) = sums_18[1];
  (*(float_x8 *)(sums_15 + (16L))) = sums_18[2];
  (*(float_x8 *)(sums_15 + (24L))) = sums_18[3];
  (*(float_x8 *)(sums_15 + (32L))) = sums_18[4];
  (*(float_x8 *)(sums_15 + (40L))) = sums_18[5];
  (*(float_x8 *)(sums_15 + (48L))) = sums_18[6];
  (*(float_x8 *)(sums_15 + (56L))) = sums_18[7];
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
  for (int64_t n_47 = 0; n_47 < 4L; n_47++) {
    int64_t const row_48 = n_47;
#pragma omp simd
    for (int64_t n_49 = 0; n_49 < 16L; n_49++) {
      int64_t const lane_50 = n_49;
      float const t_51 = (sums_15[((row_48 * 16L) + lane_50)] + constant_14[lane_50]);
      relu_13[((row_48 * 16L) + lane_50)] = (t_51 <= 0.0f ? 0.0f : t_51);
    }
  }
  return 0;
}
