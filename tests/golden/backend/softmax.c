static __attribute__((noinline)) int softmax_7_part_15(Fault *fault, int64_t n_9, float * restrict x0_11, float * restrict compute_12, int64_t start, int64_t step, int64_t first, int64_t stop) {
  for (int64_t n_16 = first; n_16 < stop; n_16++) {
    int64_t const task_17 = n_16;
    int64_t const start_18 = (task_17 * 8L);
    int64_t const t_19 = (n_9 - start_18);
    int64_t const count_20 = (t_19 < 8L ? t_19 : 8L);
    int64_t fetched_21[1];
    fetched_21[(int64_t)0] = 0L;
    float max_22[8] __attribute__((aligned(64)));
    for (int64_t n_23 = 0; n_23 < count_20; n_23++) {
      int64_t const row_24 = n_23;
      int32_t acc_25[16] __attribute__((aligned(64)));
#pragma omp simd
      for (int64_t n_26 = 0; n_26 < 16L; n_26++) {
        int64_t const lane_27 = n_26;
        int32_t const t_28 = ((int32_t)bits_of_float((-__builtin_inff())));
        int32_t const t_29 = ((uint64_t)31 < 32 ? t_28 >> 31 : (int32_t)-(t_28 < 0));
        int32_t const t_30 = (t_29 & 2147483647);
        acc_25[lane_27] = ((t_28 ^ t_30) + (-8388607));
      }
      for (int64_t n_31 = 0; n_31 < 2L; n_31++) {
        int64_t const block_32 = n_31;
#pragma omp simd
        for (int64_t n_33 = 0; n_33 < 16L; n_33++) {
          int64_t const lane_34 = n_33;
          int32_t const t_35 = ((int32_t)bits_of_float(x0_11[((((start_18 * 32L) + (row_24 * 32L)) + (block_32 * 16L)) + lane_34)]));
          int32_t const t_36 = ((uint64_t)31 < 32 ? t_35 >> 31 : (int32_t)-(t_35 < 0));
          int32_t const t_37 = (t_36 & 2147483647);
          int32_t const t_38 = acc_25[lane_34];
          int32_t const t_39 = ((t_35 ^ t_37) + (-8388607));
          acc_25[lane_34] = (t_38 > t_39 ? t_38 : t_39);
        }
      }
      int32_t merged_40[1];
      int32_t const t_41 = ((int32_t)bits_of_float((-__builtin_inff())));
      int32_t const t_42 = ((uint64_t)31 < 32 ? t_41 >> 31 : (int32_t)-(t_41 < 0));
      int32_t const t_43 = (t_42 & 2147483647);
      merged_40[(int64_t)0] = ((t_41 ^ t_43) + (-8388607));
      for (int64_t n_44 = 0; n_44 < 16L; n_44++) {
        int64_t const lane_45 = n_44;
        int32_t const t_46 = merged_40[(int64_t)0];
        int32_t const t_47 = acc_25[lane_45];
        merged_40[(int64_t)0] = (t_46 > t_47 ? t_46 : t_47);
      }
      int32_t const t_48 = (merged_40[(int64_t)0] - (-8388607));
      int32_t const t_49 = ((uint64_t)31 < 32 ? t_48 >> 31 : (int32_t)-(t_48 < 0));
      int32_t const t_50 = (t_49 & 2147483647);
      max_22[row_24] = float_of_bits((t_48 ^ t_50));
    }
    float exp_51[256] __attribute__((aligned(64)));
    for (int64_t n_52 = 0; n_52 < count_20; n_52++) {
      int64_t const row_53 = n_52;
      for (int64_t n_54 = 0; n_54 < 4L; n_54++) {
        int64_t const run_55 = n_54;
        int64_t const first_56 = (run_55 * 8L);
        (void)__builtin_prefetch((x0_11 + ((((start_18 * 32L) + (count_20 * 32L)) + fetched_21[(int64_t)0]))), 0, 2);
        (void)__builtin_prefetch((compute_12 + (((start_18 * 32L) + fetched_21[(int64_t)0]))), 0, 2);
        fetched_21[(int64_t)0] = (fetched_21[(int64_t)0] + 8L);
#pragma omp simd
        for (int64_t n_57 = 0; n_57 < 8L; n_57++) {
          int64_t const lane_58 = n_57;
          float const t_59 = (x0_11[(((start_18 * 32L) + (row_53 * 32L)) + (first_56 + lane_58))] - max_22[row_53]);
          exp_51[((row_53 * 32L) + (first_56 + lane_58))] = vector_exp(t_59);
        }
      }
    }
    float compute_60[8] __attribute__((aligned(64)));
    for (int64_t n_61 = 0; n_61 < count_20; n_61++) {
      int64_t const row_62 = n_61;
      float acc_63[16] __attribute__((aligned(64)));
#pragma omp simd
      for (int64_t n_64 = 0; n_64 < 16L; n_64++) {
        int64_t const lane_65 = n_64;
        acc_63[lane_65] = 0.0f;
      }
      for (int64_t n_66 = 0; n_66 < 2L; n_66++) {
        int64_t const block_67 = n_66;
#pragma omp simd
        for (int64_t n_68 = 0; n_68 < 16L; n_68++) {
          int64_t const lane_69 = n_68;
          acc_63[lane_69] = (acc_63[lane_69] + exp_51[(((row_62 * 32L) + (block_67 * 16L)) + lane_69)]);
        }
      }
#pragma omp simd
      for (int64_t n_70 = 0; n_70 < 8L; n_70++) {
        int64_t const lane_71 = n_70;
        acc_63[lane_71] = (acc_63[lane_71] + acc_63[(lane_71 + 8L)]);
      }
#pragma omp simd
      for (int64_t n_72 = 0; n_72 < 4L; n_72++) {
        int64_t const lane_73 = n_72;
        acc_63[lane_73] = (acc_63[lane_73] + acc_63[(lane_73 + 4L)]);
      }
#pragma omp simd
      for (int64_t n_74 = 0; n_74 < 2L; n_74++) {
        int64_t const lane_75 = n_74;
        acc_63[lane_75] = (acc_63[lane_75] + acc_63[(lane_75 + 2L)]);
      }
      acc_63[0L] = (acc_63[0L] + acc_63[1L]);
      float const t_76 = acc_63[(int64_t)0];
      compute_60[row_62] = (1.0f / t_76);
    }
    for (int64_t n_77 = 0; n_77 < count_20; n_77++) {
      int64_t const row_78 = n_77;
#pragma omp simd
      for (int64_t n_79 = 0; n_79 < 32L; n_79++) {
        int64_t const lane_80 = n_79;
        compute_12[(((start_18 * 32L) + (row_78 * 32L)) + lane_80)] = (exp_51[((row_78 * 32L) + lane_80)] * compute_60[row_78]);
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
  int64_t const t_81 = ((n_9 + 8L) - 1L);
  if (UNLIKELY(in_parallel(softmax_7_part_15_of, &(struct softmax_7_part_15){fault, n_9, x0_11, compute_12, 0L, 1L}, t_14, ((((int64_t)((uint64_t)t_81 / (uint64_t)8L)) * 1024L) >= 32768L)))) return -1;
  return 0;
}
