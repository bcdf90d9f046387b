declare module 'fs-native-extensions' {
  /** Takes a kernel lock that ends with the file descriptor. False if another descriptor has it. */
  export function tryLock(fd: number): boolean;
}
