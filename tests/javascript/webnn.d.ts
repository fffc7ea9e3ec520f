// The part of WebNN that our JavaScript uses. TypeScript's own library for the DOM does not declare it.

interface MLOperandDescriptor {
  dataType: string;
  shape: readonly number[];
}

interface MLOperand extends Readonly<MLOperandDescriptor> {}

interface MLTensor extends Readonly<MLOperandDescriptor> {
  destroy(): void;
}

interface MLGraph {
  destroy(): void;
}

interface MLContext {
  readonly lost: Promise<{message: string}>;
  createConstantTensor(descriptor: MLOperandDescriptor, data: AllowSharedBufferSource): Promise<MLTensor>;
  createTensor(descriptor: MLOperandDescriptor & {readable?: boolean; writable?: boolean}): Promise<MLTensor>;
  writeTensor(tensor: MLTensor, data: AllowSharedBufferSource): void;
  readTensor(tensor: MLTensor): Promise<ArrayBuffer>;
  dispatch(graph: MLGraph, inputs: Record<string, MLTensor>, outputs: Record<string, MLTensor>): void;
  destroy(): void;
}

declare class MLGraphBuilder {
  constructor(context: MLContext);
  input(name: string, descriptor: MLOperandDescriptor): MLOperand;
  constant(descriptor: MLOperandDescriptor, data: AllowSharedBufferSource): MLOperand;
  constant(tensor: MLTensor): MLOperand;
  build(outputs: Record<string, MLOperand>): Promise<MLGraph>;
}

interface Navigator {
  readonly ml?: {createContext(): Promise<MLContext>};
}
