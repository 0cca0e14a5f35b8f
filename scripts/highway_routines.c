/* Stands in for libgcc_s under the wheel's Highway; wheel.sh says why. Each routine is written so
   that the compiler cannot turn it into a call to itself. */

double __extendhfdf2(_Float16 value) {
  volatile float exact = value;
  return exact;
}

int __popcountdi2(unsigned long long bits) {
  volatile int count = 0;
  for (; bits != 0; bits >>= 1) count += (int)(bits & 1);
  return count;
}
