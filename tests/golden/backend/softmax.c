static __attribute__((noinline)) int softmax_7_part_15(Fault *fault, int64_t n_9, float * restrict x0_11, float * restrict compute_12, int64_t start, int64_t step, int64_t first, int64_t stop) {
  for (int64_t n_16 = first; n_16 < stop; n_16++) {
    int64_t const task_17 = n_16;
    int64_t const start_18 = (task_17 * 8L);
    int64_t const t_19 = (n_9 - start_18);
    int64_t const count_20 = (t_19 < 8L ? t_19 : 8L);
    float max_21[8] __attribute__((aligned(64)));
    for (int64_t n_22 = 0; n_22 < count_20; n_22++) {
      int64_t const row_23 = n_22;
      int32_t acc_24[16] __attribute__((aligned(64)));
#pragma omp simd
      for (int64_t n_25 = 0; n_25 < 16L; n_25++) {
        int64_t const lane_26 = n_25;
        int32_t const t_27 = ((int32_t)bits_of_float((-__builtin_inff())));
        int32_t const t_28 = ((uint64_t)31 < 32 ? t_27 >> 31 : (int32_t)-(t_27 < 0));
        int32_t const t_29 = (t_28 & 2147483647);
        acc_24[lane_26] = ((t_27 ^ t_29) + (-8388607));
      }
      for (int64_t n_30 = 0; n_30 < 2L; n_30++) {
        int64_t const block_31 = n_30;
#pragma omp simd
        for (int64_t n_32 = 0; n_32 < 16L; n_32++) {
          int64_t const lane_33 = n_32;
          int32_t const t_34 = ((int32_t)bits_of_float(x0_11[((((start_18 * 32L) + (row_23 * 32L)) + (block_31 * 16L)) + lane_33)]));
          int32_t const t_35 = ((uint64_t)31 < 32 ? t_34 >> 31 : (int32_t)-(t_34 < 0));
          int32_t const t_36 = (t_35 & 2147483647);
          int32_t const t_37 = acc_24[lane_33];
          int32_t const t_38 = ((t_34 ^ t_36) + (-8388607));
          acc_24[lane_33] = (t_37 > t_38 ? t_37 : t_38);
        }
      }
      int32_t merged_39[1];
      int32_t const t_40 = ((int32_t)bits_of_float((-__builtin_inff())));
      int32_t const t_41 = ((uint64_t)31 < 32 ? t_40 >> 31 : (int32_t)-(t_40 < 0));
      int32_t const t_42 = (t_41 & 2147483647);
      merged_39[(int64_t)0] = ((t_40 ^ t_42) + (-8388607));
      for (int64_t n_43 = 0; n_43 < 16L; n_43++) {
        int64_t const lane_44 = n_43;
        int32_t const t_45 = merged_39[(int64_t)0];
        int32_t const t_46 = acc_24[lane_44];
        merged_39[(int64_t)0] = (t_45 > t_46 ? t_45 : t_46);
      }
      int32_t const t_47 = (merged_39[(int64_t)0] - (-8388607));
      int32_t const t_48 = ((uint64_t)31 < 32 ? t_47 >> 31 : (int32_t)-(t_47 < 0));
      int32_t const t_49 = (t_48 & 2147483647);
      max_21[row_23] = float_of_bits((t_47 ^ t_49));
    }
    float exp_50[256] __attribute__((aligned(64)));
    for (int64_t n_51 = 0; n_51 < count_20; n_51++) {
      int64_t const row_52 = n_51;
#pragma omp simd
      for (int64_t n_53 = 0; n_53 < 32L; n_53++) {
        int64_t const lane_54 = n_53;
        float const t_55 = (x0_11[(((start_18 * 32L) + (row_52 * 32L)) + lane_54)] - max_21[row_52]);
        exp_50[((row_52 * 32L) + lane_54)] = vector_exp(t_55);
      }
    }
    float sum_56[8] __attribute__((aligned(64)));
    for (int64_t n_57 = 0; n_57 < count_20; n_57++) {
      int64_t const row_58 = n_57;
      float acc_59[16] __attribute__((aligned(64)));
#pragma omp simd
      for (int64_t n_60 = 0; n_60 < 16L; n_60++) {
        int64_t const lane_61 = n_60;
        acc_59[lane_61] = 0.0f;
      }
      for (int64_t n_62 = 0; n_62 < 2L; n_62++) {
        int64_t const block_63 = n_62;
#pragma omp simd
        for (int64_t n_64 = 0; n_64 < 16L; n_64++) {
          int64_t const lane_65 = n_64;
          acc_59[lane_65] = (acc_59[lane_65] + exp_50[(((row_58 * 32L) + (block_63 * 16L)) + lane_65)]);
        }
      }
#pragma omp simd
      for (int64_t n_66 = 0; n_66 < 8L; n_66++) {
        int64_t const lane_67 = n_66;
        acc_59[lane_67] = (acc_59[lane_67] + acc_59[(lane_67 + 8L)]);
      }
#pragma omp simd
      for (int64_t n_68 = 0; n_68 < 4L; n_68++) {
        int64_t const lane_69 = n_68;
        acc_59[lane_69] = (acc_59[lane_69] + acc_59[(lane_69 + 4L)]);
      }
#pragma omp simd
      for (int64_t n_70 = 0; n_70 < 2L; n_70++) {
        int64_t const lane_71 = n_70;
        acc_59[lane_71] = (acc_59[lane_71] + acc_59[(lane_71 + 2L)]);
      }
      acc_59[0L] = (acc_59[0L] + acc_59[1L]);
      sum_56[row_58] = acc_59[(int64_t)0];
    }
    for (int64_t n_72 = 0; n_72 < count_20; n_72++) {
      int64_t const row_73 = n_72;
#pragma omp simd
      for (int64_t n_74 = 0; n_74 < 32L; n_74++) {
        int64_t const lane_75 = n_74;
        float const t_76 = exp_50[((row_73 * 32L) + lane_75)];
        float const t_77 = sum_56[row_73];
        compute_12[(((start_18 * 32L) + (row_73 * 32L)) + lane_75)] = (t_76 / t_77);
      }
    }
  }
  return 0;
}
static __attribute__((noinline)) int softmax_7(Fault *fault, float * x0_8, int64_t n_9, float * compute_10) {
  float * const x0_11 = (float *)x0_8;
  float * const compute_12 = (float *)compute_10;
  int64_t const t_13 = ((n_9 + 8L) - 1L);
  int64_t const t_14 = ((int64_t)((uint64_t)t_13 / (uint64_t)8L));
  int64_t const t_78 = ((n_9 + 8L) - 1L);
  if (UNLIKELY(in_parallel(softmax_7_part_15_of, &(struct softmax_7_part_15){fault, n_9, x0_11, compute_12, 0L, 1L}, t_14, ((((int64_t)((uint64_t)t_78 / (uint64_t)8L)) * 1024L) >= 32768L)))) return -1;
  return 0;
}
