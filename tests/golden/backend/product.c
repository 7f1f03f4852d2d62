static __attribute__((noinline)) int matmul_add_relu_6(Fault *fault, float * x0_7, float * constant_8, float * constant_9, float * relu_10) {
  float * const x0_11 = (float *)x0_7;
  float * const constant_12 = (float *)constant_8;
  float * const relu_13 = (float *)relu_10;
  float * const constant_14 = (float *)constant_9;
  float sums_15[64] __attribute__((aligned(64)));
  int64_t const base_16 = 0L;
  float_x8 sums_17[8] __attribute__((aligned(64)));
  sums_17[0] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_17[1] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_17[2] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_17[3] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_17[4] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_17[5] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_17[6] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  sums_17[7] = (float_x8){0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
  for (int64_t n_18 = 0; n_18 < 8L; n_18++) {
    int64_t const rv_19 = n_18;
    float_x8 const column_20 = (*(float_x8 *)(constant_12 + ((rv_19 * 16L))));
    float_x8 const column_21 = (*(float_x8 *)(constant_12 + (((rv_19 * 16L) + 8L))));
    float const t_22 = x0_11[(base_16 + rv_19)];
    float_x8 const row_23 = (float_x8){t_22, t_22, t_22, t_22, t_22, t_22, t_22, t_22};
    float_x8 const t_24 = sums_17[0];
    float_x8 const t_25 = FMA_8(row_23, column_20, t_24);
    sums_17[0] = t_25;
    float_x8 const t_26 = sums_17[1];
    float_x8 const t_27 = FMA_8(row_23, column_21, t_26);
    sums_17[1] = t_27;
    float const t_28 = x0_11[((base_16 + 8L) + rv_19)];
    float_x8 const row_29 = (float_x8){t_28, t_28, t_28, t_28, t_28, t_28, t_28, t_28};
    float_x8 const t_30 = sums_17[2];
    float_x8 const t_31 = FMA_8(row_29, column_20, t_30);
    sums_17[2] = t_31;
    float_x8 const t_32 = sums_17[3];
    float_x8 const t_33 = FMA_8(row_29, column_21, t_32);
    sums_17[3] = t_33;
    float const t_34 = x0_11[((base_16 + 16L) + rv_19)];
    float_x8 const row_35 = (float_x8){t_34, t_34, t_34, t_34, t_34, t_34, t_34, t_34};
    float_x8 const t_36 = sums_17[4];
    float_x8 const t_37 = FMA_8(row_35, column_20, t_36);
    sums_17[4] = t_37;
    float_x8 const t_38 = sums_17[5];
    float_x8 const t_39 = FMA_8(row_35, column_21, t_38);
    sums_17[5] = t_39;
    float const t_40 = x0_11[((base_16 + 24L) + rv_19)];
    float_x8 const row_41 = (float_x8){t_40, t_40, t_40, t_40, t_40, t_40, t_40, t_40};
    float_x8 const t_42 = sums_17[6];
    float_x8 const t_43 = FMA_8(row_41, column_20, t_42);
    sums_17[6] = t_43;
    float_x8 const t_44 = sums_17[7];
    float_x8 const t_45 = FMA_8(row_41, column_21, t_44);
    sums_17[7] = t_45;
  }
  (*(float_x8 *)(sums_15 + (0L))) = sums_17[0];
  (*(float_x8 *)(sums_15 + (8L))) = sums_17[1];
  (*(float_x8 *)(sums_15 + (16L))) = sums_17[2];
  (*(float_x8 *)(sums_15 + (24L))) = sums_17[3];
  (*(float_x8 *)(sums_15 + (32L))) = sums_17[4];
  (*(float_x8 *)(sums_15 + (40L))) = sums_17[5];
  (*(float_x8 *)(sums_15 + (48L))) = sums_17[6];
  (*(float_x8 *)(sums_15 + (56L))) = sums_17[7];
  for (int64_t n_46 = 0; n_46 < 4L; n_46++) {
    int64_t const row_47 = n_46;
#pragma omp simd
    for (int64_t n_48 = 0; n_48 < 16L; n_48++) {
      int64_t const lane_49 = n_48;
      float const t_50 = (sums_15[((row_47 * 16L) + lane_49)] + constant_14[lane_49]);
      relu_13[((row_47 * 16L) + lane_49)] = (t_50 <= 0.0f ? 0.0f : t_50);
    }
  }
  return 0;
}
