// Drains a backlog for scale.ts, and says when it has begun.
import { drain } from './scale-load';

const [target, messages] = JSON.parse(process.argv[2]);
void drain(target, messages, () => console.log('draining'));
