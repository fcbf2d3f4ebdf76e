#version 330

uniform sampler2D material_texture;
uniform sampler2D shadow_map;
uniform vec4 material_colour;
uniform vec3 light_position;
uniform vec3 light_tint;
uniform vec3 camera_position;
uniform vec2 room_size;

in vec3 position;
in vec3 normal;
in vec2 coordinates;

out vec4 colour;

void main() {
    vec4 texel = texture(material_texture, coordinates);
    if (texel.a < 0.4) discard;

    // The libraries' normals are unreliable, so the triangle's normal dominates, and it is turned to the camera.
    vec3 to_camera = normalize(camera_position - position);
    vec3 smooth_normal = normalize(normal);
    vec3 face_normal = normalize(cross(dFdx(position), dFdy(position)));
    vec3 surface_normal = normalize(mix(face_normal, smooth_normal * sign(dot(smooth_normal, face_normal)), 0.3));
    if (dot(surface_normal, to_camera) < 0) surface_normal = -surface_normal;

    vec3 to_light = normalize(light_position - position);
    float light_distance = length(light_position - position);
    float ambient = 0.46 + 0.08 * surface_normal.y;
    float diffuse = 0.5 * max(dot(surface_normal, to_light), 0) / (1 + 0.02 * light_distance * light_distance);
    float fill = 0.16 * dot(surface_normal, to_camera);
    float specular = 0.1 * pow(max(dot(surface_normal, normalize(to_light + to_camera)), 0), 40);
    float shadow = mix(texture(shadow_map, position.xz / room_size).r, 1, smoothstep(0, 0.35, position.y));

    vec3 lit_colour = texel.rgb * material_colour.rgb * ((ambient + diffuse + fill) * shadow) * light_tint;
    colour = vec4(lit_colour + specular, material_colour.a);
}
